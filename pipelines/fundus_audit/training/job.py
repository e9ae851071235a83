"""The training job: prepare the photographs, train each network, and save the bundle."""

import json
import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from fundus_audit.datasets.settings import DataSettings
from fundus_audit.distributed.capacity import plan_workers
from fundus_audit.distributed.session import ray_session
from fundus_audit.distributed.streaming import stream
from fundus_audit.distributed.training import train_on_cluster
from fundus_audit.models import find_model
from fundus_audit.resources import Resources
from fundus_audit.runs.files import flatten, written_whole
from fundus_audit.runs.folder import claim_run
from fundus_audit.runs.identity import describe_photographs
from fundus_audit.runs.progress import Progress
from fundus_audit.runs.streamed import CRASHED
from fundus_audit.tracking import Tracker
from fundus_audit.training.assembly import assemble_bundle, make_task, starting_weights
from fundus_audit.training.cohort import Candidates, Cohort
from fundus_audit.training.frames import FrameWriter, Prepared, Request
from fundus_audit.training.recipe import PartRecipe, Recipe
from fundus_models.bundle import ModelBundle
from fundus_models.errors import InputError


def train(recipe: Recipe, data: DataSettings, resources: Resources, out: Path) -> dict[str, Any]:
    """Train into `out`, resuming if it holds part of the same run. Returns the validation measures."""
    candidates = [Candidates.gather(network, data) for network in recipe.networks]
    painter = recipe.grader and recipe.grader.presegmenter
    presegmenter = find_model(painter, out) if painter else None
    settings = recipe.model_dump(mode="json", exclude_defaults=True) | {
        "photographs": describe_photographs([record for each in candidates for record in each.usable]),
        "presegmenter": {"name": presegmenter.segmenter.name, "digest": presegmenter.digest}
        if presegmenter
        else {},
    }
    starts = [starting_weights(network) for network in recipe.networks]
    with claim_run(out, "train", settings), Tracker.start(out, "train", settings) as tracker:
        if not (out / "summary.json").exists():
            with ray_session():
                _train_networks(recipe, candidates, starts, presegmenter, resources, out, tracker)
        # These hold copies of the photographs, and are of no use once the bundle is written.
        for scratch in ("frames", "checkpoints"):
            shutil.rmtree(out / scratch, ignore_errors=True)
        summary = json.loads((out / "summary.json").read_bytes())
        tracker.metrics(flatten(summary["chosen"], "chosen/"))
        tracker.artifacts(out / "bundle", out / "summary.json")
    return summary


def prepare_cohort(
    candidates: Candidates, presegmenter: ModelBundle | None, resources: Resources, folder: Path
) -> Cohort:
    recipe = candidates.recipe
    regions = recipe.regions if isinstance(recipe, PartRecipe) else ()
    writer = partial(FrameWriter, folder, recipe.preprocessing, regions, presegmenter)
    plan = plan_workers(Resources(gpus_per_worker=resources.gpus_per_worker if presegmenter else 0))

    def prepare(requests: list[Request]) -> Iterator[Prepared]:
        progress = Progress(len(requests))
        for results in stream(requests, list, writer, plan, _crashed):
            progress.advance(len(results))
            yield from results

    cohort = candidates.settle(prepare)
    print(
        f"Training on {len(cohort.training):,} photographs, validating on {len(cohort.validation):,}, "
        f"leaving out {len(cohort.left_out):,}.",
        flush=True,
    )
    return cohort


def _train_networks(
    recipe: Recipe,
    candidates: list[Candidates],
    starts: list[bytes],
    presegmenter: ModelBundle | None,
    resources: Resources,
    out: Path,
    tracker: Tracker,
) -> None:
    plan = plan_workers(resources, training=True)
    if uneven := [n.schedule.batch_size for n in recipe.networks if n.schedule.batch_size % plan.workers]:
        raise InputError(
            f"{plan.workers} workers cannot share a batch of {uneven[0]} equally. "
            "Change --workers, or --set schedule.batch_size."
        )
    best, cohorts = {}, {}
    for offered, start in zip(candidates, starts, strict=True):
        network = offered.recipe
        name = "-".join(network.regions) if isinstance(network, PartRecipe) else "grader"
        cohorts[name] = prepare_cohort(offered, presegmenter, resources, out / "frames" / name)
        on_epoch = partial(_log_epoch, tracker, f"{name}/" if len(candidates) > 1 else "")
        task = make_task(network, cohorts[name])
        best[name] = train_on_cluster(task, start, plan, out / "checkpoints" / name, on_epoch)
    fingerprints = [each for cohort in cohorts.values() for each in cohort.fingerprints]
    assemble_bundle(recipe, list(best.values()), fingerprints, presegmenter).write(out / "bundle")
    uses = pd.concat(cohort.table().assign(network=name) for name, cohort in cohorts.items())
    uses.to_parquet(out / "images.parquet", index=False)
    chosen = {name: pd.Series(epoch["measures"]).dropna().to_dict() for name, epoch in best.items()}
    with written_whole(out / "summary.json") as path:
        path.write_text(json.dumps({"recipe": recipe.model_dump(mode="json"), "chosen": chosen}, indent=1))


def _crashed(request: Request) -> list[Prepared]:
    return [Prepared(request.record.image_id, failure=CRASHED)]


def _log_epoch(tracker: Tracker, prefix: str, measures: dict[str, float]) -> None:
    print(prefix + ", ".join(f"{name} {value:.4g}" for name, value in sorted(measures.items())), flush=True)
    tracker.metrics(flatten(measures, prefix), step=int(measures["epoch"]))
