"""A map or mask that knows where it lies on its photograph."""

from typing import NamedTuple

import numpy as np

from fundus_models.imaging.geometry import Box


class PlacedMap(NamedTuple):
    """`values` is (h, w), with its outer edges on `extent` in source pixels.

    It moves to any frame with `geometry.plane(*placed)`, or `geometry.coverage(*placed)` if boolean.
    """

    values: np.ndarray
    extent: Box
