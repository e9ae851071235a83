"""Which steps Integrated Gradients takes, and what each one weighs. Nothing here imports torch.

A few fixed steps err the same way on every photograph, and the error stays in a cohort's mean. So a shortened
map takes its few steps from the full count's by stratified sampling. Photographs get different draws, whose
weights average to the full count's, and most of the error cancels.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.special import roots_sh_legendre

DRAWS = 8


class Sampling(NamedTuple):
    steps: int
    early: bool
    """Whether the steps crowd towards the baseline, where some models' gradients are largest."""


@cache
def gauss_legendre(steps: int) -> tuple[np.ndarray, np.ndarray]:
    """The steps' positions, from 0 at the baseline to 1 at the photograph, and their weights."""
    return roots_sh_legendre(steps)


@cache
def draws(sampling: Sampling, full_steps: int) -> tuple[np.ndarray, np.ndarray]:
    """Which of the full count's steps each draw takes, and their weights, both (DRAWS, sampling.steps)."""
    positions, weights = gauss_legendre(full_steps)
    density = weights / np.sqrt(positions) if sampling.early else weights
    count = DRAWS * sampling.steps
    taken = np.searchsorted(density.cumsum() / density.sum(), (np.arange(count) + 0.5) / count)
    # A step that no draw takes gives its weight to the nearest that one does.
    nearest = taken[np.abs(positions[:, None] - positions[taken]).argmin(axis=1)]
    shared = np.bincount(nearest, weights)[taken] / np.bincount(taken)[taken]
    return taken.reshape(-1, DRAWS).T, DRAWS * shared.reshape(-1, DRAWS).T
