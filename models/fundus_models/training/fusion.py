"""Let each eye's output lean on its fellow eye's, since both usually share a grade."""

from collections.abc import Sequence

import numpy as np

from fundus_models.specs import EyeFusion
from fundus_models.training.cut_points import fit_cut_points


def fuse_eyes(outputs: np.ndarray, patients: Sequence[str], weight: float) -> np.ndarray:
    """Single outputs (n,), each blended with the mean of its patient's others, if there are any."""
    _, patient, counts = np.unique(patients, return_inverse=True, return_counts=True)
    others = counts[patient] - 1
    fellow = (np.bincount(patient, outputs)[patient] - outputs) / np.maximum(others, 1)
    return np.where(others, (1 - weight) * outputs + weight * fellow, outputs)


def fit_fusion(
    outputs: np.ndarray, patients: Sequence[str], truth: np.ndarray, cuts: np.ndarray
) -> EyeFusion:
    """The weight with the least squared error, then cut points for the fused outputs."""
    weights = np.arange(11) / 20
    weight = min(weights, key=lambda w: np.square(fuse_eyes(outputs, patients, w) - truth).sum())
    return EyeFusion(
        weight=weight, cut_points=fit_cut_points(fuse_eyes(outputs, patients, weight), truth, cuts)
    )
