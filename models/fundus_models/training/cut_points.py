"""Choose where a single output passes from one class to the next."""

from itertools import product

import numpy as np


def quadratic_kappa(confusion: np.ndarray) -> np.ndarray:
    """Quadratically weighted kappa of (..., classes, classes) counts, on the full scale. NaN if undefined."""
    scale = np.arange(confusion.shape[-1])
    cost = (scale[:, None] - scale) ** 2
    expected = np.einsum("...i,ij,...j", confusion.sum(-1), cost, confusion.sum(-2))
    with np.errstate(invalid="ignore"):
        return 1 - (confusion * cost).sum((-2, -1)) * confusion.sum((-2, -1)) / expected


def confusion_matrix(truth: np.ndarray, predicted: np.ndarray, classes: int) -> np.ndarray:
    """Rows are true classes."""
    return np.bincount(truth * classes + predicted, minlength=classes**2).reshape(classes, classes)


def fit_cut_points(outputs: np.ndarray, truth: np.ndarray, start: np.ndarray) -> tuple[float, ...]:
    """Coordinate ascent on kappa. Each cut stays within half a class of `start`, the nearest on a tie."""
    cuts = start.astype(float)
    moves = sorted(np.linspace(-0.48, 0.48, 49), key=abs)

    def kappa(index: int, cut: float) -> float:
        predicted = np.searchsorted(np.r_[cuts[:index], cut, cuts[index + 1 :]], outputs)
        return float(np.nan_to_num(quadratic_kappa(confusion_matrix(truth, predicted, len(cuts) + 1))))

    for _, index in product(range(3), range(len(cuts))):
        cuts[index] = start[index] + moves[np.argmax([kappa(index, start[index] + move) for move in moves])]
    return tuple(cuts.round(4).tolist())
