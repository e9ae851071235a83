"""Measures that treat a lesion mask as separate lesions."""

import cv2
import numpy as np

from fundus_audit.measures.scorer import Footprint, Scorer

RETINA_RADIUS = 6500  # micrometres, for a 45 to 50 degree field


class Lesions:
    """The connected blobs of a lesion mask. `labels` numbers them from 1, in the scoring frame."""

    def __init__(self, scorer: Scorer, footprint: Footprint | str) -> None:
        self.pixels, self.coverage = np.empty(0, int), np.empty(0, np.float32)
        if isinstance(footprint, Footprint):
            self.pixels, self.coverage = footprint.pixels, footprint.coverage
        places = scorer.places[self.pixels]
        marked = np.zeros(scorer.retina.shape, np.uint8)
        marked.flat[places] = 1
        _, self.labels = cv2.connectedComponents(marked)
        self._blob = self.labels.flat[places] - 1
        self.areas = np.bincount(self._blob, self.coverage)
        pixel = RETINA_RADIUS / np.sqrt(scorer.geometry.pixels_per_radius.prod())
        self.diameters = 2 * np.sqrt(self.areas / np.pi) * pixel  # of equal circles, in micrometres

    def total(self, values: np.ndarray) -> np.ndarray:
        """Each lesion's sum of `values`, which has one for each of the retina's pixels."""
        return np.bincount(self._blob, values[self.pixels] * self.coverage)

    def inside(self, corners: np.ndarray) -> int:
        """How many lesions any of these (n, 2, 2) boxes touches."""
        boxes = corners.round().astype(int).clip(0).reshape(-1, 4)
        touched = {
            label for x, y, right, bottom in boxes for label in np.unique(self.labels[y:bottom, x:right])
        }
        return len(touched - {0})
