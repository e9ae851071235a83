"""Reduce an audit's tables to summary.json."""

import json
from collections.abc import Iterator, Mapping, Sequence
from importlib.metadata import version
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from fundus_audit.audit import comparisons, lesion_figures, reliance, trust
from fundus_audit.audit.tabulated import Tabulated
from fundus_audit.quality import FILTERED
from fundus_audit.runs.folder import RunFolder
from fundus_audit.stats.grading import grading_agreement
from fundus_audit.stats.lift import share_lift, summarise_scores
from fundus_models.attribution.heatmap import COMPLETENESS_LIMIT
from fundus_models.regions import REGIONS

GROUP = ["model", "method", "region", "mask_source"]
BROKEN_DOWN = ("lesions", "OD", "rim", "dust")
STRATA = ("grade", "correct", "camera", "quality")


def summarise(run: RunFolder, overlap: Mapping[str, int | None], notes: Sequence[str]) -> dict[str, Any]:
    settings, tables = run.settings, Tabulated(run)
    reasons = run.table("images", columns=["reason"]).reason.dropna()
    filtered = int(reasons.str.startswith(FILTERED).sum())
    regions = [
        key
        | summarise_scores(scores, tables.seed)
        | _hit_counts(scores)
        | _gaps(scores)
        | _breakdowns(key, scores, tables.seed)
        for key, scores in _score_groups(tables)
    ]
    changes = reliance.reliance(tables)
    return {
        "photographs": {"ok": len(tables.images), "failed": len(reasons) - filtered, "filtered": filtered},
        "notes": list(notes),
        "in_training": dict(overlap),
        "verdicts": {
            model: reliance.verdict([r for r in changes if r["model"] == model])
            for model in settings["models"]
        },
        "grading": {
            name: grading_agreement(
                tables.cases[tables.cases.model == name], len(model["classes"]), tables.seed
            )
            for name, model in settings["models"].items()
        },
        "regions": regions,
        "reliance": changes,
        "controls": trust.controls(tables),
        "curves": trust.curves(tables),
        "lesion_sizes": lesion_figures.by_size(tables),
        "clinical": lesion_figures.by_supported_grade(tables),
        "localisation": lesion_figures.localisation(tables),
        "agreement": comparisons.map_agreement(tables),
        "comparisons": comparisons.paired(
            tables, [{k: row[k] for k in GROUP} for row in regions if row["measures"]]
        ),
        "settings": settings,
        "versions": {name: version(name) for name in ("fundus-audit", "torch", "timm", "numpy", "pillow")},
    }


def headline_metrics(summary: Mapping[str, Any]) -> dict[str, float | None]:
    """Metrics for MLflow. With one model its name is left out, so that runs of different models line up."""

    def prefix(model: str) -> str:
        return f"{model}/" * (len(summary["settings"]["models"]) > 1)

    metrics = {f"photographs/{status}": count for status, count in summary["photographs"].items()}
    for model, figures in summary["grading"].items():
        metrics |= {f"{prefix(model)}grading/{name}": each["value"] for name, each in figures.items()}
    for row in summary["regions"]:
        if share := row["measures"].get("attribution_share"):
            name = f"{prefix(row['model'])}{row['method']}/{row['region']}_{row['mask_source']}"
            metrics[f"share/{name}"] = share["mean"]
            for bound, label in (("value", "lift"), ("low", "lift_low"), ("high", "lift_high")):
                metrics[f"{label}/{name}"] = share["lift"][bound]
    for row in summary["reliance"]:
        metrics[f"reliance/{prefix(row['model'])}{row['region']}_{row['mask_source']}"] = row["effect"][
            "value"
        ]
    return metrics


def _score_groups(tables: Tabulated) -> Iterator[tuple[dict[str, str], pd.DataFrame]]:
    """Each model, method, region and source's scores. One is in memory at a time."""
    keys: set[tuple[str, ...]] = set()
    for batch in pq.ParquetFile(tables.run.path / "scores.parquet").iter_batches(columns=GROUP):
        keys.update(tuple(row.values()) for row in pa.table(batch).group_by(GROUP).aggregate([]).to_pylist())
    settings = tables.run.settings
    order = [*settings["models"], *settings["methods"], *REGIONS, "expert", "predicted", "derived"]
    for key in sorted(keys, key=lambda key: [order.index(part) for part in key]):
        named = dict(zip(GROUP, key, strict=True))
        yield named, tables.read("scores", **named)


def _hit_counts(scores: pd.DataFrame) -> dict[str, Any]:
    """The decision-criteria paper's table: hits by grade, for correct and incorrect predictions."""
    scored = scores[scores.hit.notna()].groupby(["grade", "correct"], dropna=False)
    counts = scored[["hit", "hit_chance", "hit_as_published"]].sum().assign(photographs=scored.size())
    return {"hits": json.loads(counts.reset_index().to_json(orient="records"))}


def _gaps(scores: pd.DataFrame) -> dict[str, Any]:
    gaps = scores.completeness_gap.dropna()
    if gaps.empty:
        return {}
    return {"completeness_gap": {"median": gaps.median(), "large": int((gaps > COMPLETENESS_LIMIT).sum())}}


def _breakdowns(key: Mapping[str, str], scores: pd.DataFrame, seed: int) -> dict[str, Any]:
    """The lift within each level of each stratum that varies."""
    if key["region"] not in BROKEN_DOWN:
        return {}
    scored = scores.loc[
        scores.status == "ok", ["patient", "attribution_share", "attribution_share_chance", *STRATA]
    ]
    return {
        "by": {
            stratum: {
                str(level): share_lift(rows, seed) for level, rows in scored.groupby(stratum, observed=True)
            }
            for stratum in STRATA
            if scored[stratum].nunique() > 1
        }
    }
