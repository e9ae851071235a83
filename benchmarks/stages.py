"""The stages of the default job, and decoding, scoring and segmentation alone, each per photograph."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any
from unittest.mock import patch

import competent_script
import numpy as np
import torch
from PIL import Image
from subjects import Subjects
from timing import Row, one_thread, side_by_side
from torch.profiler import record_function

from fundus_audit.audit.explaining import Explaining
from fundus_audit.audit.masking import Masking
from fundus_audit.audit.options import AuditSettings
from fundus_audit.engine.assignment import Assignment
from fundus_audit.engine.models import Models
from fundus_audit.engine.opening import photograph_stages
from fundus_audit.engine.requests import Request
from fundus_audit.measures.coverage import gather_regions
from fundus_audit.measures.scorer import Scorer
from fundus_audit.train.recipe import load_recipe
from fundus_models.attribution.passes import Passes
from fundus_models.attribution.quadrature import Sampling
from fundus_models.bundle import ModelBundle
from fundus_models.exchange import Effort
from fundus_models.imaging.photograph import PhotographFile, load_photograph
from fundus_models.imaging.placed import PlacedMap
from fundus_models.networks.inputs import as_images, normalise
from fundus_models.networks.unet import UNetwork
from fundus_models.segmenter import Segmenter
from fundus_models.specs import SegmenterSpec


def stage_costs(subjects: Subjects) -> Iterator[Row]:
    """One core's time in each stage of the default job, for a photograph that is not kept."""
    settings, records, spent = AuditSettings(), subjects.records[:24], Counter()
    models = Models(
        {"grader": ModelBundle.read("starter-grader")}, [ModelBundle.read("starter-segmenter")], settings
    )
    ten_steps = {"grader": Effort(Sampling(10, early=True))}
    stages = photograph_stages(Explaining(Masking(settings, models.specs, (), {}), efforts=ten_steps), models)
    infer = stages.load(subjects.device.type)

    def timed(part: str, work: Callable, *arguments: object) -> Any:
        start = time.perf_counter()
        result = work(*arguments)
        spent[part] += time.perf_counter() - start
        return result

    with ExitStack() as stack:
        stack.enter_context(one_thread())
        for owner, name in ((Passes, "forward"), (UNetwork, "forward"), (torch.autograd, "grad")):
            stack.enter_context(patch.object(owner, name, record_function("networks")(getattr(owner, name))))
        for number, record in enumerate([records[-1], *records]):
            request, aside = timed("prepare", stages.prepare, Assignment(record, ""))
            with torch.profiler.profile() as profile:
                (answer,) = timed("infer, on the host", infer, [request])
            timed("score", stages.score, aside, answer)
            for event in (each for each in profile.events() if each.cpu_parent is None):
                part = "networks" if event.name == "networks" else "tensor operations around the networks"
                spent[f"infer, {part}"] += event.cpu_time_total / 1e6
                spent["infer, on the host"] -= event.cpu_time_total / 1e6
            if number == 0:  # a warm-up
                spent.clear()
    for part, seconds in sorted(spent.items()):
        yield Row(f"One core's time a photograph: {part}", seconds / len(records), 0, "")


def pillow_crop(path: str, size: int) -> Image.Image:
    """The lit part of a photograph, as a plain script would find it."""
    image = Image.open(path).convert("RGB")
    box = image.reduce(8).convert("L").point(lambda level: level > 12).getbbox()
    return image.crop([8 * edge for edge in box]).resize((size, size), Image.Resampling.BILINEAR)


def decoding(subjects: Subjects) -> Iterator[Row]:
    paths = [record.path for record in subjects.records[:8]]

    def ours(size: int) -> None:
        for photograph in (PhotographFile(path).decoded_for(size) for path in paths):
            photograph.geometry(size).image(photograph.pixels)

    def pillow(size: int) -> None:
        for path in paths:
            pillow_crop(path, size)

    for size in (512, 672):
        timing = side_by_side(partial(ours, size), {"Pillow": partial(pillow, size)})
        yield Row(
            f"Decode and crop to {size} px", timing.ours / len(paths), timing.peer / len(paths), "Pillow"
        )


def scoring(subjects: Subjects) -> Iterator[Row]:
    record = max(subjects.records, key=lambda r: (len(r.masks), r.grade or 0))
    photograph = load_photograph(record.path, 512)
    geometry, random = photograph.geometry(512), np.random.default_rng(0)
    place = photograph.source_size, photograph.circle
    expert = {region: geometry.coverage(mask.read(*place)) for region, mask in record.masks.items()}
    heat = PlacedMap(random.random((21, 21), np.float32), geometry.crop)

    def ours() -> list:
        scorer = Scorer(geometry, gather_regions(geometry, expert, {}, expert), random)
        return list(scorer.score(scorer.rank(heat, 0.1)))

    masks = {region: plane > 0 for region, plane in expert.items()} | {"rim": ~geometry.retina(0.1)}
    plain = partial(competent_script.score, heat.values, masks, geometry.retina())
    yield side_by_side(ours, {"NumPy, with no chance levels": plain}, 8).row("Score one map")


def segmentation(subjects: Subjects) -> Iterator[Row]:
    path, bundle = subjects.records[0].path, ModelBundle.read("starter-segmenter")
    models = Models(segmenters=[bundle])
    infer, specs = models.load(subjects.device.type), models.specs
    six = Segmenter.untrained(
        SegmenterSpec(name="six", parts=load_recipe("decision-criteria-segmenter").segmenter)
    )
    six.networks.to(subjects.device)

    def ours() -> None:
        frames, _ = specs.prepare_masks(PhotographFile(path), specs.regions)
        infer([Request("", to_segment=frames)])[0].masks()

    @torch.no_grad()
    def paper(batch: int) -> None:
        """Its four lesion networks each take 25 patches, and its two others the whole photograph."""
        photograph = load_photograph(path, max(part.preprocessing.size for part in six.spec.parts))
        frames = {
            settings: settings.frame(photograph) for settings in {p.preprocessing for p in six.spec.parts}
        }
        for part, network in zip(six.spec.parts, six.networks, strict=True):
            side = part.preprocessing.size // 224
            patches = (
                frames[part.preprocessing]
                .reshape(side, 224, side, 224, 3)
                .swapaxes(1, 2)
                .reshape(-1, 224, 224, 3)
            )
            for inputs in normalise(as_images(patches, subjects.device), part.preprocessing).split(batch):
                network(inputs).argmax(2).cpu()

    peers = {f"six U-Nets, batch {batch}": partial(paper, batch) for batch in (1, 25)}
    yield side_by_side(ours, peers, 3).row("Decode and predict all seven regions")
