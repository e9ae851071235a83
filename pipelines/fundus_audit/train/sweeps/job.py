"""The tune job: train every variant of a recipe, choose one, and register it."""

import json
import shutil
from collections.abc import Iterator, Sequence
from math import ceil
from pathlib import Path
from typing import Any

import pandas as pd

from fundus_audit.datasets.selection import DataSettings
from fundus_audit.engine.cluster.capacity import survey
from fundus_audit.engine.cluster.trials import run_trials
from fundus_audit.engine.folder import claim_run
from fundus_audit.engine.resources import Resources
from fundus_audit.engine.tracking import Tracker
from fundus_audit.files import flatten, write_json
from fundus_audit.pages.spreadsheets import write_csv
from fundus_audit.train.assembly import starting_weights
from fundus_audit.train.cohort import Candidates
from fundus_audit.train.job import check_batches, describe_recipe, remove_scratch, training_session
from fundus_audit.train.preparation import Preparation
from fundus_audit.train.recipe import GraderRecipe, Selection
from fundus_audit.train.sweeps.choice import choose, sweep_chart
from fundus_audit.train.sweeps.space import Variant
from fundus_audit.train.sweeps.trial import Trial, read_record

# Trials that agree on these share one set of decoded photographs.
_COHORT = {
    *Selection.model_fields,
    "preprocessing",
    "head",
    "regions",
    "presegmenter",
    "lesion_model",
    "seed",
}


def tune(
    variants: Sequence[Variant], data: DataSettings, resources: Resources, out: Path, shared: Path
) -> dict[str, Any]:
    """Sweep into `out`, resuming if it holds part of the same sweep. `shared` is as for `train`."""
    base = variants[0].recipe
    preparations = {
        key: Preparation(Candidates.gather(variant.recipe.networks[0], data), out)
        for key, variant in {_cohort_key(variant): variant for variant in variants}.items()
    }
    settings = describe_recipe(base) | {
        "trials": [json.dumps(variant.values) for variant in variants],
        "search": base.search.model_dump(exclude={"space"}),
        "photographs": [each.describe() for each in preparations.values()],
    }
    starts = [starting_weights(variant.recipe.networks[0]) for variant in variants]
    claim = claim_run(out, "tune", settings, readers=resources.readable_by)
    with claim as run, Tracker.start(out, "tune", settings) as tracker:
        if not run.finished:
            with training_session(shared):
                _sweep(variants, starts, preparations, resources, out, shared, tracker)
            _conclude(variants, out)
        for folder in (shared, *(shared / "trials" / variant.name for variant in variants)):
            remove_scratch(folder)
        summary = run.summary
        tracker.metrics(flatten(summary["chosen"], "chosen/"))
        tracker.artifacts(*(out / name for name in ("bundle", "summary.json", "trials.csv", "sweep.png")))
        return summary | {"registered": tracker.register(base.name)}


def _cohort_key(variant: Variant) -> str:
    network = variant.recipe.networks[0]
    needs_lesions = isinstance(network, GraderRecipe) and network.needs_lesion_model
    return f"{network.model_dump_json(include=_COHORT)} {network.augmentation.retakes} {needs_lesions}"


def _sweep(
    variants: Sequence[Variant],
    starts: Sequence[bytes],
    preparations: dict[str, Preparation],
    resources: Resources,
    out: Path,
    shared: Path,
    tracker: Tracker,
) -> None:
    # Small workers side by side finish a sweep sooner than large ones in turn.
    resources, machines = resources.model_copy(update={"workers": resources.workers or 1}), survey(resources)
    plan = resources.plan_training(machines, len(variants))
    for variant in variants:
        check_batches(variant.recipe, plan)
    at_once = max(1, min(len(variants), machines.hold(plan.gpus, plan.threads) // plan.workers))
    print(f"Running {len(variants)} trials, {at_once} at a time, each in {plan}.", flush=True)
    machines = machines.enough_for(at_once * plan.workers, plan.gpus, plan.threads)
    cohorts = {
        key: each.run(machines, plan.gpus, shared / "frames" / str(number))
        for number, (key, each) in enumerate(preparations.items())
    }
    trials = [
        Trial(variant, cohorts[key], start, preparations[key].presegmenter, out / "trials" / variant.name)
        for variant, start, key in zip(variants, starts, map(_cohort_key, variants), strict=True)
    ]
    epochs = max(variant.recipe.networks[0].schedule.epochs for variant in variants)
    grace = min(variants[0].recipe.search.grace_epochs or ceil(epochs / 4), epochs)
    rungs = [grace * 2**doubling for doubling in range(epochs.bit_length())]

    def train(index: int) -> Iterator[tuple[int, float]]:
        checkpoints = shared / "trials" / variants[index].name / "checkpoints" / "network"
        return trials[index].train(rungs, plan, checkpoints, tracker)

    print("The trials' curves are in MLflow.", flush=True)
    # A sparse model learns more slowly, so it competes only with others of its own lambda.
    run_trials(train, [variant.penalty for variant in variants], grace, epochs, at_once)


def _conclude(variants: Sequence[Variant], out: Path) -> None:
    rows = {}
    for variant in variants:
        record = read_record(out / "trials" / variant.name)
        rows[variant.name] = {
            **variant.values,
            "lambda": variant.penalty,
            "status": record["status"],
            **record["measures"],
        }
    trials = pd.DataFrame.from_dict(rows, orient="index").rename_axis("trial")
    winner = choose(trials, variants[0].recipe.search.tolerance)
    shutil.copytree(out / "trials" / winner / "bundle", out / "bundle", dirs_exist_ok=True)
    sweep_chart(trials, winner).savefig(out / "sweep.png", dpi=130)
    write_csv(trials.reset_index(), out / "trials.csv")
    chosen = read_record(out / "trials" / winner)["measures"]
    write_json(out / "summary.json", {"winner": winner, "chosen": chosen, "trials": rows})
