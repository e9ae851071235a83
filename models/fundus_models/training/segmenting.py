"""What the training loop needs to know about one network of a segmenter."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from math import ceil
from typing import Any

import numpy as np
import torch
from torch import nn

from fundus_models.networks.inputs import as_images, normalise
from fundus_models.networks.tiles import predict_tiled
from fundus_models.networks.unet import UNetwork
from fundus_models.pixel_counts import PixelCounts
from fundus_models.training.examples import Draw, Example, Views
from fundus_models.training.hyperparameters import SegmenterTraining
from fundus_models.training.losses import segmentation_loss

Place = tuple[Example, np.ndarray]


@dataclass(frozen=True)
class SegmentingTask:
    settings: SegmenterTraining
    training: Sequence[Example]
    validation: Sequence[Example]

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
        shuffled = [places[i] for i in random.permutation(len(places))]
        draws = [Draw(example, centre, int(random.integers(2**62))) for example, centre in shuffled]
        return Views(draws, self.side, settings.augmentation, settings.preprocessing, settings.regions)

    def loss(self, network: nn.Module, batch: Sequence[torch.Tensor], device: torch.device) -> torch.Tensor:
        frames, coverage, annotated = batch
        settings = self.settings
        return segmentation_loss(
            network(normalise(as_images(frames, device), settings.preprocessing)).float(),
            coverage.to(device) / 255,
            annotated.to(device),
            settings.network.exclusive,
            settings.label_smoothing,
            settings.dice_weight,
        )

    def observe(
        self, network: nn.Module, examples: Sequence[Example], device: torch.device
    ) -> list[dict[str, PixelCounts]]:
        counts: dict[str, PixelCounts] = defaultdict(PixelCounts)
        for example in examples:
            predicted = predict_tiled(network, self.settings, np.load(example.path)[None])[0].cpu().numpy()
            truth = np.load(str(example.masks_path))
            for region, probability, coverage in zip(self.settings.regions, predicted, truth, strict=True):
                if region in example.marks:
                    counts[region] += PixelCounts.of(probability, coverage > 127)
        return [counts]

    def measure(self, observations: list) -> dict[str, float]:
        areas = {f"aupr_{region}": c.average_precision() for region, c in _pooled(observations).items()}
        return areas | {"score": float(np.mean(list(areas.values()))) if areas else np.nan}

    def calibrate(self, observations: list) -> dict[str, Any]:
        """The fields of the segmenter's part that are fitted on validation data."""
        if not self.settings.fit_thresholds:
            return {}
        return {"thresholds": {region: c.best_threshold() for region, c in _pooled(observations).items()}}

    def _grid_places(self) -> Iterator[Place]:
        size = self.settings.preprocessing.size
        centres = np.linspace(self.side / 2, size - self.side / 2, ceil(size / self.side))
        for example, x, y in product(self.training, centres, centres):
            yield example, np.array([x, y])

    def _random_places(self, random: np.random.Generator, count: int) -> Iterator[Place]:
        size = self.settings.preprocessing.size
        marks = np.array([[len(e.marks.get(r, ())) for e in self.training] for r in self.settings.regions])
        # A photograph with many lesions is drawn more often, but not in proportion.
        by_region = [np.sqrt(row) / np.sqrt(row).sum() for row in marks if row.any()]
        # Other patches come from marked and from healthy photographs equally, however many each has.
        marked = marks.sum(axis=0) > 0
        anywhere = np.where(marked, 1 / np.maximum(marked.sum(), 1), 1 / np.maximum((~marked).sum(), 1))
        present = [r for r, row in zip(self.settings.regions, marks, strict=True) if row.any()]
        for _ in range(count):
            if random.random() < self.settings.on_region:
                region = random.integers(len(present))
                example = self.training[random.choice(len(marked), p=by_region[region])]
                centre = (
                    random.choice(example.marks[present[region]]) + random.uniform(-0.4, 0.4, 2) * self.side
                )
            else:
                example = self.training[random.choice(len(marked), p=anywhere / anywhere.sum())]
                angle = random.uniform(0, 2 * np.pi)
                centre = size / 2 * (1 + np.sqrt(random.random()) * np.array([np.cos(angle), np.sin(angle)]))
            yield example, centre.clip(self.side / 2, size - self.side / 2)


def _pooled(observations: list[dict[str, PixelCounts]]) -> dict[str, PixelCounts]:
    """Every worker's counts together, for the regions that are present."""
    pooled: dict[str, PixelCounts] = defaultdict(PixelCounts)
    for counts in observations:
        for region in counts:
            pooled[region] += counts[region]
    return {region: counts for region, counts in pooled.items() if counts.marked.any()}
