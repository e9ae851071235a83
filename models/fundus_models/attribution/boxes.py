"""Boxes around a BagNet's strongest evidence, and whether they hold lesions."""

import numpy as np

from fundus_models.specs import BAGNET_STRIDE, BAGNET_WINDOW

MOST_BOXES = 12
_REACH = (BAGNET_WINDOW - 1) // BAGNET_STRIDE  # cells this close have overlapping windows


def pick_cells(evidence: np.ndarray) -> np.ndarray:
    """int (boxes, 2) rows and columns of positive cells, strongest first, whose windows do not overlap."""
    left = np.nan_to_num(evidence)
    cells: list[tuple[int, int]] = []
    while len(cells) < MOST_BOXES and left.max() > 0:
        row, column = divmod(int(left.argmax()), left.shape[1])
        cells.append((row, column))
        left[max(0, row - _REACH) : row + _REACH + 1, max(0, column - _REACH) : column + _REACH + 1] = 0
    return np.array(cells, int).reshape(-1, 2)


def windows(cells: np.ndarray) -> np.ndarray:
    """The pixels that (n, 2) cells see, as (n, 2, 2) corners: (left, top) and (right, bottom)."""
    return BAGNET_STRIDE * cells[:, None, ::-1] + np.array([[0], [BAGNET_WINDOW]])


def holds_mask(corners: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Boolean (n,): whether each box, given as by `windows`, holds any pixel of a boolean (h, w) mask."""
    sums = np.pad(mask, ((1, 0), (1, 0))).cumsum(0, np.int32).cumsum(1)
    (left, top), (right, bottom) = corners.round().astype(int).clip(0, mask.shape[::-1]).transpose(1, 2, 0)
    return sums[bottom, right] + sums[top, left] > sums[top, right] + sums[bottom, left]
