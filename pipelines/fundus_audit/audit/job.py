"""The explain and score jobs: from a dataset and models, or maps, to tables, a summary and a report."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from fundus_audit.audit.estimate import estimate
from fundus_audit.audit.imported import MapScorer, Span, find_heatmaps
from fundus_audit.audit.loading import load_auditor
from fundus_audit.audit.plan import TABLES, AuditPlan
from fundus_audit.audit.settings import AuditSettings, Circumstances
from fundus_audit.audit.summary import headline_metrics
from fundus_audit.datasets.reading import read_dataset
from fundus_audit.datasets.record import Dataset
from fundus_audit.datasets.remote import listed
from fundus_audit.datasets.settings import DataSettings
from fundus_audit.models import describe_model, find_graders, find_model, find_quality_filter
from fundus_audit.resources import Resources
from fundus_audit.runs.folder import RunFolder, claim_run
from fundus_audit.runs.identity import describe_files
from fundus_audit.runs.masks import StoredMasks, find_stored_masks
from fundus_audit.runs.streamed import Worker, fill_tables
from fundus_audit.scoring.measures import IMPORTED
from fundus_audit.tracking import Tracker
from fundus_models.bundle import ModelBundle
from fundus_models.errors import InputError
from fundus_models.storage import s3_key


def explain(
    data: DataSettings,
    models: Sequence[str],
    segmenters: Sequence[str],
    settings: AuditSettings,
    resources: Resources,
    out: Path,
) -> dict[str, Any]:
    """Audit into `out`, resuming if it holds part of the same run. Returns the summary."""
    graders = find_graders(models, out)
    specs = {name: bundle.grader for name, bundle in graders.items()}
    settings, dataset = settings.suited_to(specs.values()), read_dataset(data)
    predictors, stored, described = _find_masks(segmenters, dataset, out)
    described |= {"dataset": data.dataset, "models": {name: describe_model(b) for name, b in graders.items()}}
    quality = find_quality_filter(settings, out)
    plan = AuditPlan(dataset, settings, specs, [b.segmenter for b in predictors], quality, described, stored)
    return _run("explain", plan, partial(load_auditor, graders, predictors), resources, out)


def score(
    data: DataSettings,
    heatmaps: Path,
    name: str,
    span: Span,
    segmenters: Sequence[str],
    settings: AuditSettings,
    resources: Resources,
    out: Path,
) -> dict[str, Any]:
    """As `explain`, for maps made elsewhere."""
    dataset = read_dataset(data)
    files = find_heatmaps(dataset, listed(heatmaps), data.split)
    predictors, stored, described = _find_masks(segmenters, dataset, out)
    maps = {"files": describe_files(files.values()), "span": span, "classes": []}
    described |= {"dataset": data.dataset, "models": {name: maps}, "methods": [IMPORTED]}
    quality = find_quality_filter(settings, out)
    plan = AuditPlan(
        dataset, settings, {}, [b.segmenter for b in predictors], quality, described, stored, files
    )
    return _run("score", plan, partial(MapScorer, name, span, predictors), resources, out)


def _run(
    command: str,
    plan: AuditPlan,
    make_worker: Callable[[Circumstances, AuditSettings], Worker],
    resources: Resources,
    out: Path,
) -> dict[str, Any]:
    for note in plan.dataset.notes:
        print(note, flush=True)
    with claim_run(out, command, plan.recorded) as run, Tracker.start(out, command, plan.recorded) as tracker:
        worker = partial(make_worker, plan.circumstances(run), plan.settings)
        forecast = partial(estimate, plan) if plan.graders else None
        fill_tables(run, TABLES, plan.assignments, plan.decode, worker, resources, forecast)
        summary = plan.conclude(run)
        if not (out / "report.html").exists():
            from fundus_audit.report.audit import write_report

            write_report(run)
        tracker.metrics(headline_metrics(summary))
        tracker.artifacts(
            *(out / name for name in ("report.html", "summary.json", "predictions.parquet", "scores.parquet"))
        )
    return summary


def _find_masks(
    segmenters: Sequence[str], dataset: Dataset, out: Path
) -> tuple[list[ModelBundle], list[StoredMasks | None], dict[str, Any]]:
    """The segmenters to run, or else the masks that a `segment` run stored; and a description of either."""
    if any(map(s3_key, segmenters)):
        raise InputError("--segmenter cannot be in S3. Copy it to a folder; stored masks need a shared one.")
    if len(segmenters) == 1 and Path(segmenters[0], "masks.parquet").exists():
        store = RunFolder(Path(segmenters[0]))
        return [], find_stored_masks(store, dataset.records), {"segmenters": store.settings["segmenters"]}
    bundles = [find_model(name, out) for name in segmenters if name.lower() != "none"]
    return bundles, [], {"segmenters": {bundle.segmenter.name: describe_model(bundle) for bundle in bundles}}
