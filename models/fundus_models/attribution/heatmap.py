"""What every attribution method returns."""

from dataclasses import dataclass

import numpy as np

from fundus_models.imaging.geometry import Box, Geometry
from fundus_models.imaging.placed import PlacedMap


@dataclass(frozen=True)
class Heatmap:
    """Raw signed float32 (h, w) `values` at the method's own resolution, never rescaled.

    Cell (i, j) is centred on x = offset + j * stride, y = offset + i * stride in the grader's frame,
    where pixel k spans [k, k + 1).
    """

    values: np.ndarray
    target: str
    offset: float
    stride: float
    completeness_gap: float | None = None
    """For Integrated Gradients with every step: |sum of values - change in the target| over |change|."""

    @property
    def extent(self) -> Box:
        """The outer edges of the cells, in the grader's frame."""
        start = self.offset - self.stride / 2
        height, width = self.values.shape
        return Box(start, start, start + width * self.stride, start + height * self.stride)

    def placed(self, frame: Geometry) -> PlacedMap:
        """On the photograph, given the grader's frame."""
        return PlacedMap(self.values, frame.box_to_source(self.extent))
