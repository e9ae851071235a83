"""What the training loop needs to know about one network of a segmenter."""

import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from math import ceil
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from fundus_models.networks.inputs import as_images, normalise
from fundus_models.networks.tiles import predict_tiled
from fundus_models.networks.unet import UNetwork
from fundus_models.pixel_counts import PixelCounts
from fundus_models.regions import NOT_IN_HEALTHY_EYES
from fundus_models.training.calibration import RegionTally, Rescaling
from fundus_models.training.examples import UNSURE, Example
from fundus_models.training.hyperparameters import SegmenterTraining
from fundus_models.training.losses import peak_loss, segmentation_loss
from fundus_models.training.views import Draw, Frame, Views

Places = tuple[Example, list[np.ndarray]]
"""The centres of the patches that are cut from one showing of a photograph."""


@dataclass(frozen=True)
class SegmentingTask:
    settings: SegmenterTraining
    training: Sequence[Example]
    validation: Sequence[Example]
    views_together = 1

    @property
    def side(self) -> int:
        return self.settings.patch or self.settings.preprocessing.size

    def build(self, pretrained: bool | str) -> nn.Module:
        return UNetwork(self.settings.network, len(self.settings.regions), pretrained)

    def new_layers(self, network: nn.Module) -> list[nn.Module]:
        return [layer for name, layer in network.named_children() if name != "encoder"]

    def views(self, random: np.random.Generator) -> Views:
        settings = self.settings
        count = settings.patches_per_epoch
        places = list(self._random_places(random, count) if count else self._grid_places())
        draws = []
        for example, centres in (places[i] for i in random.permutation(len(places))):
            seeds = random.integers(2**62, size=len(centres)).tolist()
            draws += [Draw(example, at, seed, seeds[0]) for at, seed in zip(centres, seeds, strict=True)]
        return replace(self._viewer(), draws=draws, transplants=settings.transplants, donors=self.training)

    def loss(self, network: nn.Module, batch: Sequence[torch.Tensor], device: torch.device) -> torch.Tensor:
        frames, coverage, annotated = batch
        settings = self.settings
        logits = network(normalise(as_images(frames, device), settings.preprocessing)).float()
        coverage, annotated = coverage.to(device) / 255, annotated.to(device)
        exclusive = settings.network.exclusive
        loss = segmentation_loss(
            logits, coverage, annotated, exclusive, settings.label_smoothing, settings.dice_weight
        )
        if settings.peak_weight:
            loss = loss + settings.peak_weight * peak_loss(logits, coverage, annotated)
        return loss

    def observe(
        self, network: nn.Module, examples: Sequence[Example], device: torch.device
    ) -> list[dict[str, RegionTally]]:
        regions = self.settings.regions
        lesions = np.isin(regions, NOT_IN_HEALTHY_EYES)
        tallies: dict[str, RegionTally] = defaultdict(RegionTally)
        for example in examples:
            for pixels, truth, annotated in self._validation_frames(example):
                predicted = predict_tiled(network, self.settings, pixels[None])[0].cpu().numpy()
                healthy = annotated[lesions].all() and not truth[lesions].any()
                for index in np.flatnonzero(annotated):
                    sure = truth[index] != UNSURE
                    counts = PixelCounts.of(predicted[index][sure], truth[index][sure] > UNSURE)
                    peaks = [counts.highest] if healthy and lesions[index] else []
                    tallies[regions[index]] += RegionTally(counts, peaks)
        return [tallies]

    def measure(self, observations: list) -> dict[str, float]:
        areas = {f"aupr_{r}": tally.counts.average_precision() for r, tally in _pooled(observations).items()}
        return areas | {"score": float(np.mean(list(areas.values()))) if areas else np.nan}

    def calibrate(self, observations: list) -> dict[str, Any]:
        """By region, the `thresholds` and `rescalings` that are fitted on validation data."""
        settings, tallies = self.settings, _pooled(observations)
        fitted: dict[str, Any] = {}
        if settings.fit_thresholds:
            fitted["thresholds"] = {r: tally.threshold(settings.clean_share) for r, tally in tallies.items()}
        if settings.calibrate:
            fitted["rescalings"] = {r: tuple(Rescaling.fitted(tally.counts)) for r, tally in tallies.items()}
        return fitted

    def _viewer(self) -> Views:
        settings = self.settings
        return Views([], self.side, settings.augmentation, settings.preprocessing, settings.regions)

    def _validation_frames(self, example: Example) -> Iterator[Frame]:
        """The photograph itself and, if training uses the simulator, one other camera's, always the same."""
        viewer = self._viewer()
        yield viewer.stored(example)
        if self.settings.augmentation.retakes:
            yield viewer.retaken(example, zlib.crc32(Path(example.path).name.encode()))

    def _grid_places(self) -> Iterator[Places]:
        size = self.settings.preprocessing.size
        centres = np.linspace(self.side / 2, size - self.side / 2, ceil(size / self.side))
        for example, x, y in product(self.training, centres, centres):
            yield example, [np.array([x, y])]

    def _random_places(self, random: np.random.Generator, count: int) -> Iterator[Places]:
        size = self.settings.preprocessing.size
        marks = np.array([[len(e.marks.get(r, ())) for e in self.training] for r in self.settings.regions])
        # A photograph with many lesions is drawn more often, but not in proportion.
        by_region = [np.sqrt(row) / np.sqrt(row).sum() for row in marks if row.any()]
        # Other patches come from marked and from healthy photographs equally, however many each has.
        marked = marks.sum(axis=0) > 0
        anywhere = np.where(marked, 1 / np.maximum(marked.sum(), 1), 1 / np.maximum((~marked).sum(), 1))
        present = [r for r, row in zip(self.settings.regions, marks, strict=True) if row.any()]
        together = self.settings.patches_per_retake
        for _ in range(ceil(count / together)):
            if present and random.random() < self.settings.on_region:
                region = random.integers(len(present))
                example = self.training[random.choice(len(marked), p=by_region[region])]
                points = random.choice(example.marks[present[region]], together)
                centres = points + random.uniform(-0.4, 0.4, (together, 2)) * self.side
            else:
                example = self.training[random.choice(len(marked), p=anywhere / anywhere.sum())]
                angles, distances = random.uniform(0, 2 * np.pi, together), np.sqrt(random.random(together))
                centres = size / 2 * (1 + distances[:, None] * np.c_[np.cos(angles), np.sin(angles)])
            yield example, list(centres.clip(self.side / 2, size - self.side / 2))


def _pooled(observations: list[dict[str, RegionTally]]) -> dict[str, RegionTally]:
    """Every worker's tallies together, for the regions that are present."""
    pooled: dict[str, RegionTally] = defaultdict(RegionTally)
    for tallies in observations:
        for region in tallies:
            pooled[region] += tallies[region]
    return {region: tally for region, tally in pooled.items() if tally.counts.marked.any()}
