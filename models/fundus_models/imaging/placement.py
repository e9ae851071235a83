"""Where a grader's frame lies on its photograph."""

from typing import NamedTuple

import numpy as np

from fundus_models.imaging.geometry import Box, Geometry
from fundus_models.imaging.orientation import Orientation
from fundus_models.imaging.placed import PlacedMap


class Placement(NamedTuple):
    """The frame is `geometry`'s, turned by `orientation`."""

    geometry: Geometry
    orientation: Orientation = Orientation()

    def on_photograph(self, values: np.ndarray, extent: Box) -> PlacedMap:
        """For a (h, w) map whose outer edges lie on `extent` in the frame."""
        width, height = self.geometry.size
        size = (height, width) if self.orientation.transposed else (width, height)
        corners = np.sort(self.orientation.upright_points(np.reshape(extent, (2, 2)), size), axis=0)
        upright = np.ascontiguousarray(self.orientation.undone(values))
        return PlacedMap(upright, self.geometry.box_to_source(Box(*corners.ravel())))

    def plane(self, values: np.ndarray, extent: Box) -> np.ndarray:
        """The other way: a map of the photograph, as a plane of the frame."""
        return self.orientation.applied(self.geometry.plane(values, extent))

    def retina(self) -> np.ndarray:
        return self.orientation.applied(self.geometry.retina())
