"""The eight ways in which a picture can be flipped and turned by right angles."""

from itertools import product
from typing import Any, NamedTuple

import numpy as np


class Orientation(NamedTuple):
    """What was done to an upright picture: first the transposition, and then the flips."""

    transposed: bool = False
    mirrored: bool = False
    upside_down: bool = False

    def applied(self, planes: Any) -> Any:
        """For an array or tensor of shape (..., h, w)."""
        return self._flipped(planes.swapaxes(-2, -1) if self.transposed else planes)

    def undone(self, planes: Any) -> Any:
        return self._flipped(planes).swapaxes(-2, -1) if self.transposed else self._flipped(planes)

    def upright_points(self, points: np.ndarray, size: tuple[float, float] = (1, 1)) -> np.ndarray:
        """Where the (..., 2) points (x, y) of a turned picture of `size` (width, height) lie upright."""
        unflipped = np.where([self.mirrored, self.upside_down], np.subtract(size, points), points)
        return unflipped[..., ::-1] if self.transposed else unflipped

    def _flipped(self, planes: Any) -> Any:
        height, width = planes.shape[-2:]
        if self.mirrored:
            planes = planes[..., list(reversed(range(width)))]
        if self.upside_down:
            planes = planes[..., list(reversed(range(height))), :]
        return planes


ORIENTATIONS = [Orientation(*steps) for steps in product((False, True), repeat=3)]
