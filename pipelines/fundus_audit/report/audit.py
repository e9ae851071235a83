"""An audit's report.html."""

import json
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.colors import to_hex

from fundus_audit.report import findings
from fundus_audit.report.charts import lift_chart
from fundus_audit.report.colours import REGION_COLOURS
from fundus_audit.report.gallery import gallery
from fundus_audit.report.overlay import HEAT_COLOURS
from fundus_audit.report.pages import chart_uri, write_page
from fundus_audit.runs.files import flatten
from fundus_audit.runs.folder import RunFolder
from fundus_audit.scoring.measures import MEASURES
from fundus_models.errors import InputError
from fundus_models.regions import MARKABLE

MOST_FAILURES_LISTED = 200


def write_report(run: RunFolder) -> Path:
    if run.command != "explain" or not (run.path / "summary.json").exists():
        raise InputError(f"{run.path} holds no finished audit. Run its `explain` command to the end first.")
    summary = json.loads((run.path / "summary.json").read_bytes())
    maps: dict[str, dict[str, list]] = defaultdict(dict)
    for (model, method), rows in findings.by_map(summary).items():
        maps[model][method] = rows
    models = [
        {
            "name": model,
            "maps": by_method,
            "headlines": {method: findings.headlines(rows) for method, rows in by_method.items()},
            "chart": chart_uri(lift_chart(by_method)),
            "hits": {method: _hit_table(rows) for method, rows in by_method.items()},
            "gallery": gallery(run, model),
        }
        for model, by_method in maps.items()
    ]
    failed = run.table("images", columns=["image_id", "reason"], filters=[("status", "==", "failed")])
    return write_page(
        "audit.html",
        run.path / "report.html",
        name=run.path.resolve().name,
        summary=summary,
        models=models,
        cautions=findings.cautions(summary),
        failed=failed.head(MOST_FAILURES_LISTED).to_dict("records"),
        provenance=flatten(summary["settings"]) | summary["versions"],
        measures=MEASURES,
        colours=REGION_COLOURS,
        heat_colours=[to_hex(colour) for colour in HEAT_COLOURS(np.linspace(0, 1, 7))],
    )


def _hit_table(rows: list[dict[str, Any]]) -> dict[str, Any]:
    """A column for each marked region, and a line for each grade and correctness."""
    columns = [row for row in rows if row["region"] in MARKABLE and row["hits"]]
    cells = [{(cell["grade"], cell["correct"]): cell for cell in row["hits"]} for row in columns]
    strata = sorted({key for column in cells for key in column}, key=lambda k: (k[0] is None, k[0], not k[1]))
    return {"columns": columns, "lines": [(*key, [column.get(key) for column in cells]) for key in strata]}
