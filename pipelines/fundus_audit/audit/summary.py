"""Reduce an audit's tables to summary.json."""

import json
from collections.abc import Iterator, Mapping, Sequence
from importlib.metadata import version
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from fundus_audit.runs.files import written_whole
from fundus_audit.runs.folder import RunFolder
from fundus_audit.stats.agreement import grading_agreement
from fundus_audit.stats.lift import summarise_scores
from fundus_models.bundle import ModelBundle
from fundus_models.imaging.fingerprint import matches
from fundus_models.regions import REGIONS

GROUP = ["model", "method", "region", "mask_source"]
LARGE_GAP = 0.1  # a completeness gap above this means that IG had too few steps


def mark_training_overlap(
    run: RunFolder, graders: Mapping[str, ModelBundle], segmenters: Sequence[ModelBundle]
) -> dict[str, int | None]:
    """Add `in_training` to predictions.parquet, and count it by model. None if a model does not record it."""
    images = run.table("images", columns=["image_id", "fingerprint"]).dropna()
    seen = {}
    for name, bundle in [*graders.items(), *((bundle.spec.name, bundle) for bundle in segmenters)]:
        if known := bundle.spec.training_photographs:
            seen[name] = {images.image_id.iloc[row] for row, _ in matches(images.fingerprint.tolist(), known)}
    predictions = pq.read_table(run.path / "predictions.parquet")
    pairs = zip(predictions["model"].to_pylist(), predictions["image_id"].to_pylist(), strict=True)
    flags = pa.array(
        [image_id in seen[model] if model in seen else None for model, image_id in pairs], pa.bool_()
    )
    with written_whole(run.path / "predictions.parquet") as path:
        column = predictions.schema.get_field_index("in_training")
        pq.write_table(predictions.set_column(column, "in_training", flags), path, compression="zstd")
    return dict.fromkeys(graders) | {name: len(ids) for name, ids in seen.items()}


def write_summary(run: RunFolder, overlap: Mapping[str, int | None], notes: Sequence[str]) -> dict[str, Any]:
    settings = run.settings
    images = run.table("images", columns=["image_id", "status", "patient", "grade"])
    predictions = run.table("predictions", columns=["image_id", "model", "predicted", "truth", "correct"])
    predictions = predictions.merge(images[["image_id", "patient", "grade"]])
    grading = {
        name: grading_agreement(
            predictions[predictions.model == name], len(model["classes"]), settings["seed"]
        )
        for name, model in settings["models"].items()
    }
    summary = {
        "photographs": {status: int((images.status == status).sum()) for status in ("ok", "failed")},
        "notes": list(notes),
        "in_training": dict(overlap),
        "grading": {name: {k: v._asdict() for k, v in figures.items()} for name, figures in grading.items()},
        "regions": [
            key | summarise_scores(scores, settings["seed"]) | _hit_counts(scores) | _gaps(scores)
            for key, scores in score_groups(run, predictions)
        ],
        "settings": settings,
        "versions": {name: version(name) for name in ("fundus-audit", "torch", "timm", "numpy", "pillow")},
    }
    with written_whole(run.path / "summary.json") as path:
        path.write_text(json.dumps(summary, indent=1, allow_nan=False))
    return summary


def score_groups(run: RunFolder, predictions: pd.DataFrame) -> Iterator[tuple[dict[str, str], pd.DataFrame]]:
    """Each model, method, region and source's scores, joined to `predictions`. One is in memory at a time."""
    keys: set[tuple[str, ...]] = set()
    for batch in pq.ParquetFile(run.path / "scores.parquet").iter_batches(columns=GROUP):
        keys.update(tuple(row.values()) for row in pa.table(batch).group_by(GROUP).aggregate([]).to_pylist())
    order = [*run.settings["models"], *run.settings["methods"], *REGIONS, "expert", "predicted", "derived"]
    for key in sorted(keys, key=lambda key: [order.index(part) for part in key]):
        named = dict(zip(GROUP, key, strict=True))
        scores = run.table("scores", filters=[(column, "==", value) for column, value in named.items()])
        yield named, scores.merge(predictions, on=["image_id", "model"])


def headline_metrics(summary: Mapping[str, Any]) -> dict[str, float | None]:
    """Metrics for MLflow. With one model its name is left out, so that runs of different models line up."""
    several = len(summary["settings"]["models"]) > 1
    metrics = {f"photographs/{status}": count for status, count in summary["photographs"].items()}
    for model, figures in summary["grading"].items():
        metrics |= {
            f"{model}/" * several + f"grading/{name}": each["value"] for name, each in figures.items()
        }
    for row in summary["regions"]:
        if share := row["measures"].get("attribution_share"):
            name = f"{row['model']}/" * several + f"{row['method']}/{row['region']}_{row['mask_source']}"
            metrics[f"share/{name}"] = share["mean"]
            for bound, label in (("value", "lift"), ("low", "lift_low"), ("high", "lift_high")):
                metrics[f"{label}/{name}"] = share["lift"][bound]
    return metrics


def _hit_counts(scores: pd.DataFrame) -> dict[str, Any]:
    """The decision-criteria paper's table: hits by grade, for correct and incorrect predictions."""
    scored = scores[scores.hit.notna()].groupby(["grade", "correct"], dropna=False)
    counts = scored[["hit", "hit_chance", "hit_as_published"]].sum().assign(photographs=scored.size())
    return {"hits": json.loads(counts.reset_index().to_json(orient="records"))}


def _gaps(scores: pd.DataFrame) -> dict[str, Any]:
    gaps = scores.completeness_gap.dropna()
    return (
        {"completeness_gap": {"median": gaps.median(), "large": int((gaps > LARGE_GAP).sum())}}
        if len(gaps)
        else {}
    )
