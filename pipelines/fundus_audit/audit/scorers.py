"""Score each model's maps on the part of the retina that it sees."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from fundus_audit.measures.coverage import Region
from fundus_audit.measures.displacement import photograph_random
from fundus_audit.measures.scorer import Scorer
from fundus_models.imaging.geometry import Geometry
from fundus_models.imaging.placement import Placement

_NEARLY_ALL = 0.995


class Scorers:
    """If chance were taken over the whole retina, any map of a centre crop would beat it in the middle."""

    def __init__(
        self, geometry: Geometry, regions: Mapping[Region, np.ndarray | None], seed: int, image_id: str
    ) -> None:
        self._regions, self._seed, self._image_id = regions, seed, image_id
        self._by_geometry: dict[Geometry, Scorer] = {}
        self.whole = self._scorer(geometry)

    def within(self, frame: Placement | None) -> Scorer:
        if frame is None:
            return self.whole
        seen = replace(self.whole.geometry, window=frame.geometry.crop)
        share = np.count_nonzero(seen.retina()) / len(self.whole.places)
        return self._scorer(seen) if 0 < share < _NEARLY_ALL else self.whole

    def _scorer(self, geometry: Geometry) -> Scorer:
        if geometry not in self._by_geometry:
            random = photograph_random(self._seed, self._image_id)
            self._by_geometry[geometry] = Scorer(geometry, self._regions, random)
        return self._by_geometry[geometry]
