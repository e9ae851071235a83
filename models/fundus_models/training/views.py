"""The draws that an epoch makes from its photographs, and what each shows."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from torch.utils.data import Dataset

from fundus_models.camera.shot import Shot
from fundus_models.imaging.geometry import Circle
from fundus_models.imaging.preprocessing import Preprocessing
from fundus_models.regions import LESIONS
from fundus_models.training.augmentation import random_view, relight, retake, warp
from fundus_models.training.examples import Example
from fundus_models.training.hyperparameters import Augmentation
from fundus_models.training.transplants import transplant

_MOST_TRANSPLANTS = 20  # tries in one photograph; about half find room


class Draw(NamedTuple):
    example: Example
    centre: np.ndarray
    """Frame (x, y) on which the view is centred."""
    seed: int
    camera_seed: int | None = None
    """Draws that share one are cut from the same simulated photograph. By default it is `seed`."""


class Frame(NamedTuple):
    pixels: np.ndarray
    """uint8 (size, size, 3), after `flatten` or `clahe`."""
    coverage: np.ndarray
    """uint8 (regions, size, size)."""
    annotated: np.ndarray
    """Boolean (regions,)."""


@dataclass(frozen=True)
class Views(Dataset):
    """Augmented views. Each depends on its draw alone, so not on how many workers share the epoch."""

    draws: Sequence[Draw]
    side: int
    augmentation: Augmentation
    preprocessing: Preprocessing
    regions: Sequence[str] = ()
    transplants: float = 0
    donors: Sequence[Example] = ()
    _latest: dict[tuple[str, int], Frame] = field(default_factory=dict, init=False)

    def __len__(self) -> int:
        return len(self.draws)

    def __getitem__(self, index: int) -> tuple[np.ndarray, ...]:
        """(pixels, truth) for a grader; (pixels, coverage, annotated) for a segmenter."""
        example, centre, seed, camera_seed = self.draws[index]
        random = np.random.default_rng(seed)
        view = random_view(self.augmentation, random, centre, self.side)
        zero = 128 if self.preprocessing.flatten else 0
        frame = (
            self.retaken(example, camera_seed or seed) if self.augmentation.retakes else self.stored(example)
        )
        pixels = relight(warp(frame.pixels, view, self.side, zero), self.augmentation, random, zero)
        if not self.regions:
            return pixels, np.array(example.truth)
        return pixels, np.stack([warp(plane, view, self.side) for plane in frame.coverage]), frame.annotated

    def stored(self, example: Example) -> Frame:
        pixels = np.load(example.path, mmap_mode="r")
        if not self.regions:
            return Frame(pixels, np.empty((0, *pixels.shape[:2]), np.uint8), np.empty(0, bool))
        annotated = np.array([region in example.marks for region in self.regions])
        return Frame(pixels, np.load(str(example.masks_path), mmap_mode="r"), annotated)

    def retaken(self, example: Example, seed: int) -> Frame:
        """The frame as a simulated camera took it. The latest is kept, for the next patch of it."""
        if (example.path, seed) not in self._latest:
            self._latest.clear()
            self._latest[example.path, seed] = self._simulated(example, np.random.default_rng([seed, 1]))
        return self._latest[example.path, seed]

    def _simulated(self, example: Example, random: np.random.Generator) -> Frame:
        _, stored, annotated = self.stored(example)
        plain, coverage = np.load(example.plain_path or example.path), np.array(stored)
        shot = Shot.around(plain, Circle(*(len(plain) / 2,) * 3))
        if example.geometry:  # The frame's black padding is no retina, whatever the photograph's surround is.
            shot = replace(shot, field=shot.field & example.geometry.retina())
        if random.random() < self.transplants:
            self._give_lesions(shot, coverage, random)
        shot, stray_light = retake(shot, self.augmentation, random)
        if "artefacts" in self.regions and self.augmentation.blemishes:
            index = self.regions.index("artefacts")
            coverage[index] |= stray_light
            annotated[index] = True
        coverage *= shot.field
        pixels = (
            self.preprocessing.enhance(shot.pixels, example.geometry) if example.geometry else shot.pixels
        )
        return Frame(pixels, coverage, annotated)

    def _give_lesions(self, host: Shot, coverage: np.ndarray, random: np.random.Generator) -> None:
        kinds = [region for region in self.regions if region in LESIONS]
        offers = [(each, each.marks[k]) for each in self.donors for k in kinds if len(each.marks.get(k, ()))]
        for _ in range(random.integers(1, _MOST_TRANSPLANTS + 1) if offers else 0):
            donor, marks = offers[random.integers(len(offers))]
            pixels = np.load(donor.plain_path or donor.path, mmap_mode="r")
            transplant(host, coverage, pixels, self.stored(donor).coverage, random.choice(marks), random)
