"""What every attribution method returns."""

from dataclasses import dataclass

import numpy as np

from fundus_models.imaging.geometry import Box

COMPLETENESS_LIMIT = 0.1  # a larger gap means that Integrated Gradients took too few steps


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
    """Integrated Gradients only: |sum of values - change in the target| over |change in the target|."""

    @property
    def extent(self) -> Box:
        """The outer edges of the cells, in the grader's frame."""
        start = self.offset - self.stride / 2
        height, width = self.values.shape
        return Box(start, start, start + width * self.stride, start + height * self.stride)
