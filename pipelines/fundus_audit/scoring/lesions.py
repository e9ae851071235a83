"""Measures that treat a lesion mask as separate lesions."""

from collections.abc import Iterator
from typing import Any

import cv2
import numpy as np

from fundus_audit.scoring.scorer import Footprint, Scorer, Weighed

RETINA_RADIUS = 6500  # micrometres, for a 45 to 50 degree field
SIZES = {"under 125 µm": 125, "125 to 500 µm": 500, "over 500 µm": np.inf}  # the diameter of an equal circle


class Lesions:
    """The connected blobs of one photograph's lesion mask."""

    def __init__(self, scorer: Scorer, footprint: Footprint) -> None:
        self.pixels, self.coverage = footprint[:2]
        places = np.flatnonzero(scorer.retina)[self.pixels]
        marked = np.zeros(scorer.retina.shape, np.uint8)
        marked.flat[places] = 1
        count, self.labels = cv2.connectedComponents(marked)
        self.count, self._blob = count - 1, self.labels.flat[places] - 1
        self._areas = np.bincount(self._blob, self.coverage)
        pixel = RETINA_RADIUS / (scorer.geometry.circle.radius * scorer.geometry.scale[0])
        self._size = np.searchsorted(list(SIZES.values()), 2 * np.sqrt(self._areas / np.pi) * pixel)

    def by_size(self, weighed: Weighed) -> Iterator[dict[str, Any]]:
        """Rows of lesion_sizes.parquet. `missed` adds up the share of each lesion that is not highlighted."""
        if (highlighted := weighed.highlighted) is None:
            return
        shares = np.bincount(self._blob, weighed.shares[self.pixels] * self.coverage)
        missed = np.bincount(self._blob, ~highlighted[self.pixels] * self.coverage) / self._areas
        for index, size in enumerate(SIZES):
            if count := int((own := self._size == index).sum()):
                yield {
                    "lesion_size": size,
                    "lesions": count,
                    "attribution_share": shares[own].sum(),
                    "attribution_share_chance": self._areas[own].sum() / len(highlighted),
                    "missed": missed[own].sum(),
                    "missed_chance": count * (1 - np.count_nonzero(highlighted) / len(highlighted)),
                }

    def inside(self, corners: np.ndarray) -> int:
        """How many lesions any of these (n, 2, 2) boxes touches."""
        boxes = corners.round().astype(int).clip(0).reshape(-1, 4)
        touched = {
            label for x, y, right, bottom in boxes for label in np.unique(self.labels[y:bottom, x:right])
        }
        return len(touched - {0})
