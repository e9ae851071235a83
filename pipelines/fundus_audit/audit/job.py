"""The explain and score jobs: from a dataset and models, or maps, to tables, a summary and a report."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from fundus_audit.audit import explaining
from fundus_audit.audit.cameras import read_dust, survey_cameras
from fundus_audit.audit.check_rounds import run_checks
from fundus_audit.audit.effort import run_trial
from fundus_audit.audit.imported import ImportedMaps, find_heatmaps
from fundus_audit.audit.label_columns import store_label_columns
from fundus_audit.audit.masking import Masking
from fundus_audit.audit.options import AuditSettings
from fundus_audit.audit.plan import AuditPlan
from fundus_audit.audit.summary import Summary, headline_metrics, read_summary, summarise
from fundus_audit.datasets.reading import read_dataset
from fundus_audit.datasets.record import Dataset
from fundus_audit.datasets.remote import listed
from fundus_audit.datasets.selection import DataSettings
from fundus_audit.engine.assignment import describe_files
from fundus_audit.engine.folder import ADAPTATION, RunFolder
from fundus_audit.engine.lifecycle import SUMMARY_SETTINGS, Job, start_job
from fundus_audit.engine.model_lookup import describe_model, find_graders, find_model, find_quality_filter
from fundus_audit.engine.models import Models
from fundus_audit.engine.opening import photograph_stages
from fundus_audit.engine.predictions import mark_training_overlap
from fundus_audit.engine.resources import Resources
from fundus_audit.engine.stored_masks import StoredMasks, find_stored_masks
from fundus_audit.files import write_json
from fundus_audit.measures.names import IMPORTED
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
) -> Summary:
    """Audit into `out`, resuming if it holds part of the same run. Returns the summary."""
    graders = find_graders(models, out)
    settings, dataset = settings.suited_to(bundle.grader for bundle in graders.values()), read_dataset(data)
    predictors, stored, described = _find_masks(segmenters, dataset, out)
    described |= {"dataset": data.dataset, "models": {name: describe_model(b) for name, b in graders.items()}}
    networks, quality = Models(graders, predictors, settings), find_quality_filter(settings, out)
    plan = AuditPlan(dataset, settings, networks, quality, described, stored, adapted=_adapted(segmenters))
    return _run("explain", plan, resources, out)


def score(
    data: DataSettings,
    heatmaps: Path,
    imported: ImportedMaps,
    segmenters: Sequence[str],
    settings: AuditSettings,
    resources: Resources,
    out: Path,
) -> Summary:
    """As `explain`, for maps made elsewhere."""
    dataset = read_dataset(data)
    files = find_heatmaps(dataset, listed(heatmaps), data.split)
    predictors, stored, described = _find_masks(segmenters, dataset, out)
    maps = {"files": describe_files(files.values()), "span": imported.span, "classes": []}
    described |= {"dataset": data.dataset, "models": {imported.name: maps}, "methods": [IMPORTED]}
    models, quality = Models(segmenters=predictors), find_quality_filter(settings, out)
    plan = AuditPlan(
        dataset, settings, models, quality, described, stored, imported, files, _adapted(segmenters)
    )
    return _run("score", plan, resources, out)


def _run(command: str, plan: AuditPlan, resources: Resources, out: Path) -> Summary:
    for note in plan.dataset.notes:
        print(note, flush=True)
    with start_job(out, command, plan.recorded, plan.assignments, explaining.TABLES, resources) as job:
        fill_tables(job, plan)
        summary = conclude(job.run, plan)
        if not (out / "report.html").exists():
            from fundus_audit.audit.report.page import write_report

            write_report(job.run)
        logged = ("report.html", "summary.json", "predictions.parquet", "scores.parquet")
        job.log(headline_metrics(summary), *(out / name for name in logged))
    return summary


def fill_tables(job: Job, plan: AuditPlan) -> None:
    if not job.ledger:
        return
    run, records, specs = job.run, plan.dataset.records, plan.models.specs
    if (
        not (run.path / "cameras.parquet").exists()
        or run.settings["photographs"] != plan.recorded["photographs"]
    ):
        survey_cameras(run, records if plan.settings.dust else [])
    annotated = {region for record in records for region in record.masks}
    masking = Masking(plan.settings, specs, annotated, read_dust(run))
    work = explaining.Explaining(masking, plan.imported)
    work = replace(work, efforts=run_trial(job, job.ledger, plan, work))
    job.complete(photograph_stages(work, plan.models, plan.quality))
    store_label_columns(run, plan.label_columns)
    if any(run.settings[name] != plan.recorded[name] for name in SUMMARY_SETTINGS):
        run.outdate()
        run.note(settings=plan.recorded)
    run_checks(job, plan, masking)


def conclude(run: RunFolder, plan: AuditPlan) -> Summary:
    """Write summary.json, unless the tables have not changed since it was."""
    if not run.finished:
        segmenters = [bundle.segmenter for bundle in (*plan.models.segmenters, *plan.adapted)]
        overlap = mark_training_overlap(run, plan.models.grader_specs, segmenters)
        write_json(run.path / "summary.json", summarise(run, overlap, plan.dataset.notes))
    return read_summary(run)


def _adapted(segmenters: Sequence[str]) -> list[ModelBundle]:
    """The segmenter behind stored masks, where `segment --adapt` trained it on those very photographs."""
    folders = [Path(name, ADAPTATION) for name in segmenters]
    return [ModelBundle.read(folder) for folder in folders if folder.is_dir()]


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
