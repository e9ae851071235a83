"""The draws that an epoch makes from its photographs, and what each shows."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from torch.utils.data import Dataset

from fundus_models.camera.shot import Shot
from fundus_models.imaging.geometry import Circle
from fundus_models.imaging.preprocessing import Preprocessing
from fundus_models.training.augmentation import random_view, relight, retake, warp
from fundus_models.training.examples import Example
from fundus_models.training.hyperparameters import Augmentation
from fundus_models.training.transplants import give_lesions, make_diseased

Random = np.random.Generator


class Draw(NamedTuple):
    example: Example
    centre: np.ndarray
    """Frame (x, y) on which the view is centred."""
    seed: int
    camera_seed: int | None = None
    """Draws that share one are cut from the same simulated photograph. By default it is `seed`."""
    lesion_seed: int | None = None
    """For a grader, it chooses lesions that make the eye diseased, whatever the camera."""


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
        example, centre, seed, camera_seed, lesion_seed = self.draws[index]
        random = np.random.default_rng(seed)
        view = random_view(self.augmentation, random, centre, self.side)
        zero = self.preprocessing.blank_level
        if lesion_seed is not None:
            frame = self._simulated(example, random, np.random.default_rng(lesion_seed))
        elif self.augmentation.retakes:
            frame = self.retaken(example, camera_seed or seed)
        else:
            frame = self.stored(example)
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

    def _simulated(self, example: Example, random: Random, lesions: Random | None = None) -> Frame:
        _, stored, annotated = self.stored(example)
        plain, coverage = np.load(example.plain_path or example.path), np.array(stored)
        shot = Shot.around(plain, Circle(*(len(plain) / 2,) * 3))
        if example.geometry:  # The frame's black padding is no retina, whatever the photograph's surround is.
            shot = replace(shot, field=shot.field & example.geometry.retina())
        if lesions:
            make_diseased(shot, self.donors, lesions)
        if random.random() < self.transplants:
            give_lesions(shot, coverage, self.donors, random)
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
