"""An audit's report.html, and the export folder of its figures and tables."""

import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.colors import to_hex

from fundus_audit.audit.analyses.clinical import DEFINING
from fundus_audit.audit.analyses.confounding import PROPERTIES
from fundus_audit.audit.analyses.controls import CONTROLS
from fundus_audit.audit.report import charts, findings, verdicts
from fundus_audit.audit.report.exports import export_tables
from fundus_audit.audit.report.gallery import gallery
from fundus_audit.audit.shortcuts.names import LARGE_MOVE, SMALLEST_EFFECT, shortcut_words
from fundus_audit.audit.summary import Summary, read_summary
from fundus_audit.engine.folder import RunFolder
from fundus_audit.files import flatten
from fundus_audit.measures.names import MEASURES
from fundus_audit.pages.colours import REGION_COLOURS
from fundus_audit.pages.overlay import HEAT_COLOURS
from fundus_audit.pages.shell import chart_svg, data_uri, write_page
from fundus_audit.pages.spreadsheets import write_csv
from fundus_models.errors import InputError
from fundus_models.regions import MARKABLE

MOST_FAILURES_LISTED, MOST_CAMERAS_SHOWN = 200, 4
MOVED_MOST = 3  # photographs listed for each test that is flagged
_BY_MODEL = (
    "tests",
    "reliance",
    "controls",
    "curves",
    "convergence",
    "lesion_sizes",
    "clinical",
    "localisation",
)


def write_report(run: RunFolder) -> Path:
    if run.command not in ("explain", "score") or not run.finished:
        raise InputError(f"{run.path} holds no finished audit. Run its `explain` command to the end first.")
    summary, export = read_summary(run), run.path / "export"
    export.mkdir(exist_ok=True)
    downloads = {}
    for name, table in export_tables(summary).items():
        if len(table):
            write_csv(table, export / f"{name}.csv")
            downloads[f"{name}.csv"] = data_uri((export / f"{name}.csv").read_bytes(), "text/csv")
    maps: dict[str, dict[str, list]] = defaultdict(dict)
    for (model, method), rows in findings.by_map(summary).items():
        maps[model][method] = rows
    excluded = run.table("images", columns=["image_id", "reason"], filters=[("status", "==", "failed")])
    cameras = run.table("cameras").to_dict("records")
    return write_page(
        __package__,
        "audit.html",
        run.path / "report.html",
        name=run.path.resolve().name,
        summary=summary,
        models=[_model(run, summary, model, maps[model]) for model in summary["verdicts"]],
        model_differences=list(verdicts.model_differences(summary)),
        subgroups=_subgroup_tables(summary),
        gallery=gallery(run),
        cameras=[
            camera
            | {"picture": data_uri(camera["jpeg"], "image/jpeg") if shown < MOST_CAMERAS_SHOWN else None}
            for shown, camera in enumerate(sorted(cameras, key=lambda camera: -len(camera["spots"])))
        ],
        cautions=findings.cautions(summary),
        excluded=excluded.head(MOST_FAILURES_LISTED).to_dict("records"),
        provenance=flatten(summary["settings"]) | summary["versions"],
        downloads=downloads,
        MEASURES=MEASURES,
        CONTROLS=CONTROLS,
        DEFINING=DEFINING,
        PROPERTIES=PROPERTIES,
        LARGE_MOVE=LARGE_MOVE,
        shortcut_words=shortcut_words,
        SMALLEST_EFFECT=SMALLEST_EFFECT,
        colours=REGION_COLOURS,
        heat_colours=[to_hex(colour) for colour in HEAT_COLOURS(np.linspace(0, 1, 7))],
    )


def _model(run: RunFolder, summary: Summary, name: str, maps: dict[str, list]) -> dict[str, Any]:
    parts: Mapping[str, Any] = summary
    own = {part: [row for row in parts[part] if row["model"] == name] for part in _BY_MODEL}
    drawn = {"lift": charts.lift_chart(maps)} if maps else {}
    if ran := [test for test in own["tests"] if test["outcome"] != "not tested"]:
        drawn["tests"] = charts.tests_chart(ran)
    for kind, draw in (("reliance", charts.reliance_chart), ("curves", charts.curves_chart)):
        if own[kind]:
            drawn[kind] = draw(own[kind])
    files = {}
    for kind, chart in drawn.items():
        path = run.path / "export" / f"{re.sub(r'[^A-Za-z0-9-]+', '_', name)}-{kind}.svg"
        path.write_bytes(chart_svg(chart))
        files[kind] = {"name": path.name, "uri": data_uri(path.read_bytes(), "image/svg+xml")}
    return own | {
        "name": name,
        "headline": verdicts.headline(summary, name),
        "grounds": list(verdicts.grounds(summary, name)),
        "lesions_explain": list(verdicts.lesions_explain(summary, name)),
        "fidelity": findings.fidelity(summary, name),
        "ran": ran,
        "moved_most": _moved_most(run, name, summary["shortcuts"][name]) if ran else [],
        "maps": maps,
        "charts": files,
        "headlines": {method: findings.headlines(rows) for method, rows in maps.items()},
        "hits": {method: _hit_table(rows) for method, rows in maps.items()},
        "breakdowns": {method: _breakdown_table(rows) for method, rows in maps.items()},
    }


def _moved_most(run: RunFolder, model: str, tests: list[str]) -> list[dict[str, Any]]:
    own = [("model", "==", model)]
    removals = (
        run.table("interventions", filters=own).rename(columns={"region": "test"}).assign(edit="removed")
    )
    rows = pd.concat([removals, run.table("camera_edits", filters=own)]).dropna(subset="change")
    rows = rows[rows.test.isin(tests)].sort_values("change", key=abs, ascending=False)
    most = rows.drop_duplicates(["test", "image_id"]).groupby("test").head(MOVED_MOST).to_dict("records")
    return sorted(most, key=lambda row: tests.index(row["test"]))


def _subgroup_tables(summary: Summary) -> dict[tuple[str, str], dict[str, Any]]:
    """By model and column: a line for each measure, and a column for each group."""
    tables: dict[tuple[str, str], dict[str, Any]] = {}
    for row in summary["subgroups"]:
        table = tables.setdefault((row["model"], row["by"]), {"groups": {}, "lines": defaultdict(dict)})
        table["groups"][row["group"]] = None
        table["lines"][verdicts.measure_words(row)][row["group"]] = row
    return tables


def _hit_table(rows: list[dict[str, Any]]) -> dict[str, Any]:
    """A column for each marked region, and a line for each grade and correctness."""
    columns = [row for row in rows if row["region"] in MARKABLE and row["hits"]]
    cells = [{(cell["grade"], cell["correct"]): cell for cell in row["hits"]} for row in columns]
    strata = sorted({key for column in cells for key in column}, key=lambda k: (k[0] is None, k[0], not k[1]))
    return {"columns": columns, "lines": [(*key, [column.get(key) for column in cells]) for key in strata]}


def _breakdown_table(rows: list[dict[str, Any]]) -> dict[str, Any]:
    columns = [row for row in rows if row.get("by")]
    levels: dict[str, dict[str, None]] = defaultdict(dict)
    for row in sorted(columns, key=lambda row: -row["photographs"]):
        for stratum, found in row["by"].items():
            levels[stratum] |= dict.fromkeys(found)
    lines = [
        (stratum, level, [row["by"].get(stratum, {}).get(level) for row in columns])
        for stratum in levels
        for level in levels[stratum]
    ]
    return {"columns": columns, "lines": lines}
