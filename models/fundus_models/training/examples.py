"""Photographs decoded and cropped once, and the draws that an epoch makes from them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import cv2
import numpy as np
from torch.utils.data import Dataset

from fundus_models.imaging.preprocessing import Preprocessing
from fundus_models.training.augmentation import random_view, relight, retake, warp
from fundus_models.training.hyperparameters import Augmentation


@dataclass(frozen=True)
class Example:
    """`path` is a .npy file of uint8 (size, size, 3). `masks_path` one of (regions, size, size) coverage."""

    path: str
    truth: int | tuple[int, ...] | None = None
    masks_path: str | None = None
    marks: Mapping[str, np.ndarray] = field(default_factory=dict)
    """For each annotated region, float32 (n, 2) frame points that lie on it; none if it is absent."""
    patient: str = ""


def sample_marks(coverage: np.ndarray, most: int = 200) -> np.ndarray:
    """Points on a uint8 coverage plane, eight to a blob, favouring small blobs so that they are seen too."""
    count, blobs, sizes, _ = cv2.connectedComponentsWithStats((coverage > 64).view(np.uint8))
    rows, columns = np.nonzero(blobs)
    if count == 1:
        return np.empty((0, 2), np.float32)
    weights = sizes[blobs[rows, columns], cv2.CC_STAT_AREA] ** -0.5
    chosen = np.random.default_rng(0).choice(len(rows), min(most, 8 * (count - 1)), p=weights / weights.sum())
    return np.c_[columns[chosen], rows[chosen]].astype(np.float32) + 0.5


class Draw(NamedTuple):
    example: Example
    centre: np.ndarray
    """Frame (x, y) on which the view is centred."""
    seed: int


@dataclass(frozen=True)
class Views(Dataset):
    """Augmented views. Each depends on its draw alone, so not on how many workers share the epoch."""

    draws: Sequence[Draw]
    side: int
    augmentation: Augmentation
    preprocessing: Preprocessing
    regions: Sequence[str] = ()

    def __len__(self) -> int:
        return len(self.draws)

    def __getitem__(self, index: int) -> tuple[np.ndarray, ...]:
        """(pixels, truth) for a grader; (pixels, coverage, annotated) for a segmenter."""
        example, centre, seed = self.draws[index]
        random = np.random.default_rng(seed)
        view = random_view(self.augmentation, random, centre, self.side)
        zero = 128 if self.preprocessing.flatten else 0
        frame = np.load(example.path, mmap_mode="r")
        if self.augmentation.camera:
            frame = retake(frame, self.augmentation, random)
        pixels = relight(warp(frame, view, self.side, zero), self.augmentation, random, zero)
        if not self.regions:
            return pixels, np.array(example.truth)
        planes = [warp(plane, view, self.side) for plane in np.load(str(example.masks_path), mmap_mode="r")]
        return pixels, np.stack(planes), np.array([region in example.marks for region in self.regions])
