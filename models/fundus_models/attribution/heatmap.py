"""What every attribution method returns."""

from dataclasses import dataclass

import numpy as np

from fundus_models.imaging.geometry import Box
from fundus_models.imaging.placed import PlacedMap
from fundus_models.imaging.placement import Placement


@dataclass(frozen=True)
class Heatmap:
    """Raw signed float32 (h, w) `values` at the method's own resolution, never rescaled."""

    values: np.ndarray
    target: str
    extent: Box
    """The outer edges of the cells in the grader's frame, where pixel k spans [k, k + 1)."""
    completeness_gap: float | None = None
    """For Integrated Gradients with every step: |sum of values - change in the target| over |change|."""

    def placed(self, frame: Placement) -> PlacedMap:
        return frame.on_photograph(self.values, self.extent)
