"""The evaluate job for masks."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from fundus_audit.datasets.annotations import attach_masks, attach_points
from fundus_audit.datasets.reading import read_dataset
from fundus_audit.datasets.record import Dataset
from fundus_audit.datasets.settings import DataSettings
from fundus_audit.models import describe_model
from fundus_audit.report.pages import write_page
from fundus_audit.resources import Resources
from fundus_audit.runs.decoding import Assignment, decode
from fundus_audit.runs.files import flatten, write_json
from fundus_audit.runs.folder import claim_run
from fundus_audit.runs.identity import describe_photographs
from fundus_audit.runs.streamed import fill_tables
from fundus_audit.segmentation.figures import segmentation_figures
from fundus_audit.segmentation.judging import judge_annotator, judge_segmenter
from fundus_audit.tracking import Tracker
from fundus_models.bundle import ModelBundle
from fundus_models.errors import InputError
from fundus_models.imaging.fingerprint import matches


def evaluate_masks(
    data: DataSettings, judged: ModelBundle | Path, resources: Resources, out: Path
) -> dict[str, Any]:
    """Judge a segmenter, or a second annotator's mask folder or point table. Returns the summary."""
    dataset = read_dataset(data)
    records = [record for record in dataset.records if record.masks or record.grade == 0]
    dataset.note(
        "Left out for having no masks", [r.image_id for r in dataset.records if not r.masks and r.grade != 0]
    )
    if not records:
        raise InputError(
            "No photograph has expert masks to compare with. Give --masks, --points or --dataset."
        )
    settings: dict[str, Any] = {"dataset": data.dataset, "photographs": describe_photographs(records)}
    if isinstance(judged, ModelBundle):
        settings["segmenters"] = {judged.segmenter.name: describe_model(judged)}
        worker, at_least = partial(judge_segmenter, judged), judged.segmenter.decode_size
    else:
        second = Dataset([replace(record, masks={}) for record in records], dataset.notes)
        (attach_masks if judged.is_dir() else attach_points)(second, judged.resolve(), data)
        settings["annotator"] = describe_photographs(second.records)
        masks = {record.image_id: record.masks for record in second.records}
        worker, at_least = partial(judge_annotator, masks), 256
    with claim_run(out, "evaluate", settings) as run, Tracker.start(out, "evaluate", settings) as tracker:
        assignments = [Assignment(record) for record in records]
        fill_tables(run, ["overlaps"], assignments, partial(decode, at_least=at_least), worker, resources)
        images = run.table("images")
        if isinstance(judged, ModelBundle):
            images = images[images.status == "ok"]
            seen = matches(images.fingerprint.tolist(), judged.spec.training_photographs)
            dataset.note(
                "Used to train or choose the segmenter", sorted({images.image_id.iloc[i] for i, _ in seen})
            )
        regions = segmentation_figures(run.table("overlaps").merge(images[["image_id", "patient"]]))
        summary = {"regions": regions, "notes": dataset.notes, "settings": settings}
        write_json(out / "summary.json", summary)
        figures = {name.removesuffix(".value"): value for name, value in flatten(regions).items()}
        tracker.metrics({name: value for name, value in figures.items() if name.count(".") == 1})
        report = write_page("segmentation.html", out / "report.html", name=out.name, **summary)
        tracker.artifacts(report, out / "summary.json")
    return summary
