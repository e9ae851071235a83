"""Open a network's training photographs on the cluster, once, before any epoch."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from fundus_audit.engine.assignment import describe_photographs
from fundus_audit.engine.cluster.streaming import ClusterWorkers
from fundus_audit.engine.machines import Machines
from fundus_audit.engine.model_lookup import find_model, find_quality_filter
from fundus_audit.engine.progress import Progress
from fundus_audit.engine.resources import Resources
from fundus_audit.engine.stages import Failure, Stages, stop_if_fatal
from fundus_audit.train.cohort import Candidates, Cohort
from fundus_audit.train.frames import FrameWriter, Prepared, Request
from fundus_audit.train.recipe import PartRecipe
from fundus_models.bundle import ModelBundle
from fundus_models.regions import LESIONS


class Preparation:
    """Building one finds the models that it needs, so a wrong name stops the job early."""

    def __init__(self, candidates: Candidates, out: Path) -> None:
        self.candidates, recipe = candidates, candidates.recipe
        painter = None if isinstance(recipe, PartRecipe) else recipe.presegmenter
        self.presegmenter = find_model(painter, out) if painter else None
        self.quality = find_quality_filter(recipe, out)
        self.lesion_model = None
        if isinstance(recipe, PartRecipe):
            self.regions = recipe.regions
        elif recipe.needs_lesion_model:
            self.lesion_model = find_model(recipe.lesion_model, out)
            self.regions = tuple(
                region for region in self.lesion_model.segmenter.regions if region in LESIONS
            )
        else:  # A BagNet's boxes are checked against whatever lesions are marked.
            marked = {region for record in candidates.usable for region in record.masks}
            self.regions = tuple(r for r in LESIONS if r in marked and recipe.network.kind == "bagnet")

    def describe(self) -> dict[str, Any]:
        """What the run depends on beyond its recipe."""
        models = {"presegmenter": self.presegmenter, "quality_model": self.quality.model}
        models["lesion_model"] = self.lesion_model
        if origin := self.candidates.recipe.start_from:
            models["start_from"] = ModelBundle.read(origin)
        digests = {name: bundle.digest for name, bundle in models.items() if bundle}
        return {**describe_photographs(self.candidates.usable), **digests}

    def run(self, machines: Machines, gpus: float, folder: Path) -> Cohort:
        """`gpus` is a worker's share, if it has models to run."""
        recipe = self.candidates.recipe
        inputs = recipe.preprocessing, self.regions, self.presegmenter, self.quality
        writer = partial(
            FrameWriter, folder, *inputs, retakes=recipe.augmentation.retakes, lesion_model=self.lesion_model
        )
        stages = Stages(lambda request: (request, None), writer, lambda _, prepared: prepared)
        runs_models = self.presegmenter or self.quality.model or self.lesion_model
        plan = Resources(gpus_per_worker=gpus if runs_models else 0).plan(machines)

        def prepare(requests: list[Request]) -> Iterator[Prepared]:
            progress = Progress(len(requests))
            for request, result in ClusterWorkers(plan).stream(requests, stages):
                stop_if_fatal(result)
                progress.advance(1)
                yield (
                    Prepared(request.record.image_id, failure=result.reason)
                    if isinstance(result, Failure)
                    else result
                )

        cohort = self.candidates.settle(prepare)
        print(
            f"Training on {len(cohort.training):,} photographs, validating on {len(cohort.validation):,}, "
            f"leaving out {len(cohort.left_out):,}.",
            flush=True,
        )
        return cohort
