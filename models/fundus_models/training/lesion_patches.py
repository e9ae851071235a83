"""Teach a BagNet what lesions look like, on small patches, before it learns from grades.

A grade reaches a lesion's cells diluted by thousands of others. From a few hundred photographs, the network
then learns colour and sharpness sooner than haemorrhages.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch.nn import functional
from torch.utils.data import Dataset

from fundus_models.errors import InputError
from fundus_models.specs import BAGNET_STRIDE, BAGNET_WINDOW
from fundus_models.training.augmentation import random_view, relight, warp
from fundus_models.training.examples import Example
from fundus_models.training.hyperparameters import GraderTraining
from fundus_models.training.views import Draw

PATCH = BAGNET_WINDOW + 8 * BAGNET_STRIDE  # pixels, which gives 9x9 cells
_ON_LESION = 0.5  # the share of patches that are placed on one
_MARGIN = 6  # pixels; a lesion this near the edge of a window counts neither way
_LEAST_AREA = 2  # pixels; less cannot be told from grain
# A photograph's logit is the mean of its cells, so a lesion's cells must hold hundreds, and the rest nothing.
_EVIDENCE_PER_LOGIT, _EVEN_ODDS_AT, _QUIET_WEIGHT = 50, 150, 0.002


@dataclass(frozen=True)
class LesionPatches(Dataset):
    draws: Sequence[Draw]
    settings: GraderTraining

    def __len__(self) -> int:
        return len(self.draws)

    def __getitem__(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        """uint8 (PATCH, PATCH, 3) pixels, and uint8 (PATCH, PATCH) coverage by any lesion."""
        draw, augmentation = self.draws[index], self.settings.augmentation
        random = np.random.default_rng(draw.seed)
        view = random_view(augmentation, random, draw.centre, PATCH)
        zero = self.settings.preprocessing.blank_level
        pixels = warp(np.load(draw.example.path, mmap_mode="r"), view, PATCH, zero)
        coverage = np.zeros((PATCH, PATCH), np.uint8)
        if draw.example.masks_path:
            for plane in np.load(draw.example.masks_path, mmap_mode="r"):
                coverage = np.maximum(coverage, warp(plane, view, PATCH))
        return relight(pixels, augmentation, random, zero), coverage


def draw_patches(
    examples: Sequence[Example], settings: GraderTraining, random: np.random.Generator
) -> LesionPatches:
    """A diseased eye with no masks is not used, since any part of it may hold a lesion."""
    known = [eye for eye in examples if eye.masks_path or eye.truth == 0]
    lesions = [(eye, marks) for eye in known if eye.truth for marks in eye.marks.values() if len(marks)]
    if not lesions:
        raise InputError("No diseased eye has a marked lesion. Give --set lesion_patches=null.")
    draws = []
    for seed in random.integers(2**62, size=settings.lesion_patches or 0).tolist():
        if random.random() < _ON_LESION:
            eye, marks = lesions[random.integers(len(lesions))]
            centre = random.choice(marks) + random.uniform(-1, 1, 2) * PATCH / 4
        else:
            eye = known[random.integers(len(known))]
            centre = random.uniform(0.05, 0.95, 2) * settings.preprocessing.size
        draws.append(Draw(eye, centre, seed))
    return LesionPatches(draws, settings)


def window_loss(evidence: torch.Tensor, coverage: torch.Tensor) -> torch.Tensor:
    """Cross-entropy on whether each cell's window holds a lesion, and an L1 penalty on those that hold none.

    `evidence` is (n, cells, cells) for disease, and `coverage` uint8 (n, PATCH, PATCH).
    """
    area = coverage[:, None].float() / 255
    middles = area[..., _MARGIN:-_MARGIN, _MARGIN:-_MARGIN]
    holds = _window_sums(middles, BAGNET_WINDOW - 2 * _MARGIN) >= _LEAST_AREA
    empty = _window_sums(area, BAGNET_WINDOW) == 0
    logits = (evidence - _EVEN_ODDS_AT) / _EVIDENCE_PER_LOGIT
    missed = functional.softplus(-logits)
    false = functional.softplus(logits) + _QUIET_WEIGHT * evidence.abs()
    return (holds * missed + empty * false).mean()


def _window_sums(area: torch.Tensor, side: int) -> torch.Tensor:
    return functional.avg_pool2d(area, side, BAGNET_STRIDE, divisor_override=1)[:, 0]
