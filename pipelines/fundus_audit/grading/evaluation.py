"""The evaluate job for graders: every model on every test set."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations
from pathlib import Path
from typing import Any

import pandas as pd

from fundus_audit.audit.loading import load_auditor
from fundus_audit.audit.overlap import mark_training_overlap
from fundus_audit.audit.settings import AuditSettings, Circumstances
from fundus_audit.datasets.reading import read_dataset
from fundus_audit.datasets.record import ImageRecord
from fundus_audit.datasets.settings import DataSettings
from fundus_audit.models import describe_model
from fundus_audit.quality import QualityFilter
from fundus_audit.resources import Resources
from fundus_audit.runs.decoding import Assignment, decode
from fundus_audit.runs.files import write_json
from fundus_audit.runs.folder import RunFolder, claim_run
from fundus_audit.runs.identity import describe_photographs
from fundus_audit.runs.streamed import fill_tables
from fundus_audit.tracking import Tracker
from fundus_models.bundle import ModelBundle
from fundus_models.errors import InputError


def evaluate_graders(
    test_sets: Sequence[DataSettings],
    graders: Mapping[str, ModelBundle],
    quality: QualityFilter,
    resources: Resources,
    out: Path,
) -> dict[str, Any]:
    """Evaluate into `out`, resuming if it holds part of the same run. Returns the summary."""
    sets, notes = _read_sets(test_sets, graders)
    records = [record for each in sets.values() for record in each]
    settings = {
        "photographs": {name: describe_photographs(each) for name, each in sets.items()},
        "models": {name: describe_model(bundle) for name, bundle in graders.items()},
        "quality": quality.describe(),
    }
    at_least = max(bundle.spec.decode_size for bundle in graders.values())
    worker = partial(load_auditor, graders, [], Circumstances(), AuditSettings(methods=()))
    with claim_run(out, "evaluate", settings) as run, Tracker.start(out, "evaluate", settings) as tracker:
        opening = partial(decode, at_least=at_least, quality=quality)
        fill_tables(run, ["predictions"], list(map(Assignment, records)), opening, worker, resources)
        mark_training_overlap(run, {name: bundle.grader for name, bundle in graders.items()}, [])
        summary = _conclude(run, sets, graders, notes)
        tracker.metrics(
            {
                f"{row['model']}/" * (len(graders) > 1) + f"{row['test_set']}/{name}": figure["value"]
                for row in summary["results"]
                for name, figure in row["figures"].items()
            }
        )
        tracker.artifacts(out / "report.html", out / "summary.json")
    return summary


def _read_sets(
    test_sets: Sequence[DataSettings], graders: Mapping[str, ModelBundle]
) -> tuple[dict[str, list[ImageRecord]], list[str]]:
    sets: dict[str, list[ImageRecord]] = {}
    notes = []
    for data in test_sets:
        dataset = read_dataset(data)
        name = " ".join(
            filter(
                None, (data.data.name if data.data and data.dataset == "folder" else data.dataset, data.split)
            )
        )
        name += f" {len(sets) + 1}" * (name in sets)
        heads = [bundle.grader.head for bundle in graders.values()]
        if all(head.truth(r.grade, r.labels) is None for head in heads for r in dataset.records):
            raise InputError(
                f"No photograph of {name} has a `{heads[0].label}` label. Give --labels or --dataset."
            )
        prefix = f"{name}: " * (len(test_sets) > 1)
        sets[name] = [replace(record, image_id=prefix + record.image_id) for record in dataset.records]
        notes += [prefix + note for note in dataset.notes]
    return sets, notes


def _conclude(
    run: RunFolder,
    sets: Mapping[str, list[ImageRecord]],
    graders: Mapping[str, ModelBundle],
    notes: list[str],
) -> dict[str, Any]:
    from fundus_audit.grading.charts import grading_chart
    from fundus_audit.grading.figures import Graded, compare
    from fundus_audit.report.pages import chart_uri, write_page

    predictions = run.table("predictions").dropna(subset="predicted").drop(columns="truth")
    results, comparisons, charts = [], [], []
    for test_set, records in sets.items():
        graded = {}
        for model, bundle in graders.items():
            head = bundle.grader.head
            labels = [(r.image_id, r.patient, head.truth(r.grade, r.labels)) for r in records]
            known = [row for row in labels if isinstance(row[2], tuple) or row[2] in range(len(head.classes))]
            rows = pd.DataFrame(known, columns=["image_id", "patient", "truth"])
            rows = rows.merge(predictions[predictions.model == model]).set_index("image_id")
            if len(rows) < len(records):
                notes.append(
                    f"{model} on {test_set}: {len(records) - len(rows):,} failed or have no label for it."
                )
            if seen := int(rows.in_training.eq(True).sum()):
                notes.append(f"{model} was trained or chosen on {seen:,} of the photographs of {test_set}.")
            if len(rows):
                graded[model] = Graded(head, rows)
                if head.fusion:
                    graded[f"{model}, both eyes"] = graded[model].with_both_eyes(**head.fusion.model_dump())
        for model, each in graded.items():
            results.append({"model": model, "test_set": test_set} | each.summary())
            charts.append(chart_uri(grading_chart(each)))
        for (a, first), (b, second) in combinations(graded.items(), 2):
            if first.head.classes == second.head.classes and first.rows.truth.equals(second.rows.truth):
                comparisons.append(
                    {"test_set": test_set, "first": a, "second": b, "gain": compare(first, second)}
                )
    summary = {"results": results, "comparisons": comparisons, "notes": notes, "settings": run.settings}
    write_page("grading.html", run.path / "report.html", name=run.path.name, charts=charts, **summary)
    write_json(run.path / "summary.json", summary)
    return summary
