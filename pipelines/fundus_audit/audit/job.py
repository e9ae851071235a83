"""The explain job: from a dataset and models to tables, a summary and a report."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from fundus_audit.audit.sampling import assign
from fundus_audit.audit.settings import AuditSettings
from fundus_audit.audit.summary import headline_metrics, mark_training_overlap, write_summary
from fundus_audit.datasets.reading import read_dataset
from fundus_audit.datasets.record import ImageRecord
from fundus_audit.datasets.settings import DataSettings
from fundus_audit.models import describe_model, find_graders, find_model
from fundus_audit.resources import Resources
from fundus_audit.runs.decoding import decode
from fundus_audit.runs.folder import RunFolder, claim_run
from fundus_audit.runs.identity import describe_photographs
from fundus_audit.runs.masks import StoredMasks, find_stored_masks
from fundus_audit.runs.streamed import Worker, fill_tables
from fundus_audit.tracking import Tracker
from fundus_models.bundle import ModelBundle

TABLES = ("predictions", "scores", "heatmaps", "previews", "masks")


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
    dataset = read_dataset(data)
    for note in dataset.notes:
        print(note, flush=True)
    records = dataset.records
    predictors, stored, mask_makers = _find_masks(segmenters, records, out)
    recorded = settings.model_dump(mode="json") | {
        "dataset": data.dataset,
        "photographs": describe_photographs(records),
        "models": {name: describe_model(bundle) for name, bundle in graders.items()},
        "segmenters": mask_makers,
    }
    annotated = {region for record in records for region in record.masks}
    at_least = max(
        settings.score_size, *(bundle.spec.decode_size for bundle in [*graders.values(), *predictors])
    )
    with claim_run(out, "explain", recorded), Tracker.start(out, "explain", recorded) as tracker:
        run = RunFolder(out)
        fill_tables(
            run,
            TABLES,
            assign(records, settings, stored),
            partial(decode, at_least=at_least, score_size=settings.score_size),
            partial(_load_auditor, graders, predictors, annotated, settings),
            resources,
        )
        from fundus_audit.report.audit import write_report

        overlap = mark_training_overlap(run, graders, predictors)
        summary = write_summary(run, overlap, dataset.notes)
        report = write_report(run)
        tracker.metrics(headline_metrics(summary))
        tracker.artifacts(
            report, *(out / name for name in ("summary.json", "predictions.parquet", "scores.parquet"))
        )
    return summary


def _find_masks(
    segmenters: Sequence[str], records: Sequence[ImageRecord], out: Path
) -> tuple[list[ModelBundle], list[StoredMasks | None], dict[str, Any]]:
    """The segmenters to run, or else the masks that a `segment` run stored; and a description of either."""
    if len(segmenters) == 1 and Path(segmenters[0], "masks.parquet").exists():
        store = RunFolder(Path(segmenters[0]))
        return [], find_stored_masks(store, records), store.settings["segmenters"]
    bundles = [find_model(name, out) for name in segmenters if name.lower() != "none"]
    return bundles, [], {bundle.segmenter.name: describe_model(bundle) for bundle in bundles}


def _load_auditor(
    graders: Mapping[str, ModelBundle],
    predictors: Sequence[ModelBundle],
    annotated: set[str],
    settings: AuditSettings,
) -> Worker:
    from fundus_audit.audit.auditor import Auditor  # only the actors pay for importing torch

    return Auditor.load(graders, predictors, annotated, settings)
