"""Decoding, scoring and segmentation, each per photograph."""

from collections.abc import Iterator
from functools import partial

import competent_script
import numpy as np
import torch
from subjects import Subjects
from timing import Row, side_by_side

from fundus_audit.measures.coverage import gather_regions
from fundus_audit.engine.predicted_masks import MaskPredictor
from fundus_audit.engine.decoding import Assignment, decode
from fundus_audit.measures.scorer import Scorer
from fundus_audit.train.recipe import load_recipe
from fundus_models.bundle import ModelBundle
from fundus_models.imaging.photograph import load_photograph
from fundus_models.imaging.placed import PlacedMap
from fundus_models.networks.inputs import as_images, normalise
from fundus_models.segmenter import Segmenter
from fundus_models.specs import SegmenterSpec


def decoding(subjects: Subjects) -> Iterator[Row]:
    paths = [record.path for record in subjects.records[:8]]

    def ours(size: int) -> None:
        for photograph in (load_photograph(path, size) for path in paths):
            photograph.geometry(size).image(photograph.pixels)

    def pillow(size: int) -> None:
        for path in paths:
            competent_script.open_photograph(path, size)

    for size in (512, 672):
        timing = side_by_side(partial(ours, size), {"Pillow": partial(pillow, size)})
        yield Row(
            f"Decode and crop to {size} px", timing.ours / len(paths), timing.peer / len(paths), "Pillow"
        )


def scoring(subjects: Subjects) -> Iterator[Row]:
    (decoded,) = decode(
        [Assignment(max(subjects.records, key=lambda r: (len(r.masks), r.grade or 0)))], 512, 512
    )
    geometry, random = decoded.photograph.geometry(512), np.random.default_rng(0)
    heat = PlacedMap(random.random((21, 21), np.float32), geometry.crop)

    def ours() -> list:
        scorer = Scorer(geometry, gather_regions(geometry, decoded.expert, {}, decoded.expert), random)
        return list(scorer.score(scorer.rank(heat, 0.1)))

    masks = {region: plane > 0 for region, plane in decoded.expert.items()}
    plain = partial(competent_script.score, heat.values, masks, geometry.retina())
    yield side_by_side(ours, {"NumPy, with no chance levels": plain}, 8).row("Score one map")
    for title, grader in subjects.graders().items():
        inputs = grader.inputs(grader.frame(decoded.photograph)[None]).contiguous()
        with torch.no_grad():
            forward = {f"a forward pass, {title}": lambda n=grader.network, x=inputs: n(x).cpu()}
            yield side_by_side(ours, forward, 4).row("Score one map")


def segmentation(subjects: Subjects) -> Iterator[Row]:
    path, bundle = subjects.records[0].path, ModelBundle.read("starter-segmenter")
    predictor = MaskPredictor([bundle])
    six = Segmenter.untrained(
        SegmenterSpec(name="six", parts=load_recipe("decision-criteria-segmenter").segmenter)
    )
    six.networks.to(subjects.device)

    def ours() -> None:
        predictor(load_photograph(path, bundle.spec.decode_size), predictor.regions)

    @torch.no_grad()
    def paper(batch: int) -> None:
        """Its four lesion networks each take 25 patches, and its two others the whole photograph."""
        photograph = load_photograph(path, six.spec.decode_size)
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
