"""Reduce an audit's tables to summary.json."""

from collections.abc import Mapping, Sequence
from importlib.metadata import version
from typing import Any, TypedDict

from fundus_audit.audit.analyses import (
    agreement,
    attribution,
    boxes,
    clinical,
    comparisons,
    controls,
    convergence,
    curves,
    lesion_sizes,
    reliance,
)
from fundus_audit.audit.effort import chosen_efforts
from fundus_audit.audit.run_tables import RunTables
from fundus_audit.engine.folder import RunFolder
from fundus_audit.engine.quality import FILTERED
from fundus_audit.measures.bootstrap import Estimate
from fundus_audit.measures.grading import grading_agreement
from fundus_models.attribution.methods import FULL_STEPS


class Summary(TypedDict):
    photographs: dict[str, int]
    failed_checks: list[str]
    """The reason for each sampled photograph that was scored, but could not be checked."""
    notes: list[str]
    in_training: dict[str, int | None]
    verdicts: dict[str, str]
    grading: dict[str, dict[str, Estimate]]
    regions: list[attribution.RegionSummary]
    reliance: list[reliance.Reliance]
    controls: list[controls.ControlSummary]
    curves: list[curves.CurveSummary]
    convergence: list[convergence.Convergence]
    lesion_sizes: list[lesion_sizes.SizeSummary]
    clinical: list[clinical.ClinicalSummary]
    localisation: list[boxes.Localisation]
    agreement: list[agreement.Agreement]
    comparisons: list[comparisons.Comparison]
    settings: dict[str, Any]
    versions: dict[str, str]


def read_summary(run: RunFolder) -> Summary:
    stored: Any = {"convergence": [], "failed_checks": []} | run.summary  # Format 1 has neither.
    return stored


def summarise(run: RunFolder, overlap: Mapping[str, int | None], notes: Sequence[str]) -> Summary:
    settings, tables = run.settings, RunTables(run)
    reasons = run.table("images", columns=["reason"]).reason.dropna()
    filtered = int(reasons.str.startswith(FILTERED).sum())
    regions, changes = list(attribution.summarise(tables)), list(reliance.summarise(tables))
    verdicts, grading, errors = {}, {}, []
    for name, model in settings["models"].items():
        verdicts[name] = reliance.verdict([row for row in changes if row["model"] == name])
        grading[name] = grading_agreement(
            tables.cases[tables.cases.model == name], len(model["classes"]), tables.seed
        )
    if (run.path / convergence.TABLE.file).exists():
        errors = list(convergence.summarise(tables, chosen_efforts(run), settings["ig_steps"] or FULL_STEPS))
    unchecked = run.table("checked").reason.dropna() if (run.path / "checked.parquet").exists() else []
    return Summary(
        photographs={"ok": len(tables.images), "failed": len(reasons) - filtered, "filtered": filtered},
        failed_checks=list(unchecked),
        notes=list(notes),
        in_training=dict(overlap),
        verdicts=verdicts,
        grading=grading,
        regions=regions,
        reliance=changes,
        controls=list(controls.summarise(tables)),
        curves=list(curves.summarise(tables)),
        convergence=errors,
        lesion_sizes=lesion_sizes.summarise(tables),
        clinical=clinical.summarise(tables),
        localisation=list(boxes.summarise(tables)),
        agreement=list(agreement.summarise(tables)),
        comparisons=list(comparisons.summarise(tables, regions)),
        settings=settings,
        versions={name: version(name) for name in ("fundus-audit", "torch", "timm", "numpy", "pillow")},
    )


def headline_metrics(summary: Summary) -> dict[str, float | None]:
    """Metrics for MLflow. With one model its name is left out, so that runs of different models line up."""
    models = summary["settings"]["models"]
    prefixes = {model: f"{model}/" if len(models) > 1 else "" for model in models}
    metrics: dict[str, float | None] = {
        f"photographs/{k}": count for k, count in summary["photographs"].items()
    }
    for model, figures in summary["grading"].items():
        metrics |= {f"{prefixes[model]}grading/{name}": each["value"] for name, each in figures.items()}
    for row in summary["regions"]:
        if share := row["measures"].get("attribution_share"):
            name = f"{prefixes[row['model']]}{row['method']}/{row['region']}_{row['mask_source']}"
            lift = share["lift"]
            metrics |= {f"share/{name}": share["mean"], f"lift/{name}": lift["value"]}
            metrics |= {f"lift_low/{name}": lift["low"], f"lift_high/{name}": lift["high"]}
    for change in summary["reliance"]:
        name = f"{prefixes[change['model']]}{change['region']}_{change['mask_source']}"
        metrics[f"reliance/{name}"] = change["effect"]["value"]
    return metrics
