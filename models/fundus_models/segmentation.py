"""The work on either side of a segmenter's networks. Nothing here imports torch."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from fundus_models.imaging.geometry import Geometry
from fundus_models.imaging.photograph import EditedPhotograph, PhotographFile
from fundus_models.imaging.placed import PlacedMap
from fundus_models.specs import SegmenterSpec

# The radius that each may have, in retina radii: from half of one at the edge, to one in a 30 degree field.
ONE_PER_EYE = {"OD": (0.06, 0.32), "MC": (0.12, 0.4)}
_LEAST_ROUNDNESS = 0.35  # the share of its enclosing circle that it fills; a half disc fills 0.5


class SegmenterFrame(NamedTuple):
    """The input of one network: that of part number `part`, in segmenter number `segmenter`."""

    segmenter: int
    part: int
    regions: Sequence[str]
    """Those of its regions that are wanted."""
    geometry: Geometry
    rows: slice
    pixels: np.ndarray
    """uint8 (h, w, 3): these `rows` of the frame."""


def segmenter_frames(
    specs: Sequence[SegmenterSpec], file: PhotographFile | EditedPhotograph, regions: Collection[str]
) -> list[SegmenterFrame]:
    """A frame for each network that marks any of `regions`. Where two mark the same, the first is used."""
    frames, unclaimed = [], set(regions)
    for number, spec in enumerate(specs):
        for index, part in enumerate(spec.parts):
            wanted = [region for region in part.regions if region in unclaimed]
            if not wanted:
                continue
            unclaimed -= set(wanted)
            photograph = file.decoded_for(part.preprocessing.size)
            geometry, rows = part.preprocessing.geometry(photograph), slice(None)
            if part.preprocessing.size > 512:
                # Most cameras clip the circle's top and bottom. The empty rows need no inference.
                lit = np.flatnonzero(geometry.retina().any(axis=1))
                rows = slice(lit[0] // 32 * 32, (lit[-1] // 32 + 1) * 32)
            pixels = part.preprocessing.frame(photograph)[rows]
            frames.append(SegmenterFrame(number, index, wanted, geometry, rows, pixels))
    return frames


class RegionOutput(NamedTuple):
    """What a network gave for one region, in the `rows` of a frame."""

    region: str
    threshold: float
    geometry: Geometry
    rows: slice
    values: np.ndarray
    """float16 (h, w) probabilities or, where only the mask is needed, its bits as from `np.packbits`."""

    def probability(self) -> PlacedMap:
        """float16, and zero off the retina."""
        plane = np.zeros(self.geometry.size[::-1], np.float16)
        plane[self.rows] = self.values
        plane[~self.geometry.retina()] = 0
        if self.region in ONE_PER_EYE:
            _keep_strongest_blob(plane, self.threshold)
        return PlacedMap(plane, self.geometry.crop)

    def mask(self) -> PlacedMap:
        if self.values.dtype == np.float16:
            marked = _at_least(self.probability().values, self.threshold)
            if self.region in ONE_PER_EYE and not self._is_plausible(marked):
                marked[:] = False
            return PlacedMap(marked, self.geometry.crop)
        marked = np.zeros(self.geometry.size[::-1], bool)
        marked[self.rows] = np.unpackbits(self.values, axis=1, count=marked.shape[1]).view(bool)
        return PlacedMap(marked & self.geometry.retina(), self.geometry.crop)

    def _is_plausible(self, marked: np.ndarray) -> bool:
        """A disc or macula of the wrong size or shape is something else, and is better not found."""
        if not marked.any():
            return False
        pixels_per_radius = self.geometry.pixels_per_radius
        radius = np.sqrt(np.count_nonzero(marked) / pixels_per_radius.prod() / np.pi)
        points = np.argwhere(marked)[:, ::-1] / pixels_per_radius
        _, reach = cv2.minEnclosingCircle(np.ascontiguousarray(points, np.float32))
        least, most = ONE_PER_EYE[self.region]
        return least <= radius <= most and radius**2 >= _LEAST_ROUNDNESS * reach**2


def _keep_strongest_blob(probability: np.ndarray, threshold: float) -> None:
    """Zero the other blobs, in place. Each is taken with its faint fringe, so the kept edge stays smooth."""
    count, blobs = cv2.connectedComponents(_at_least(probability, threshold / 2).view(np.uint8))
    if count > 2:
        strength = np.bincount(blobs[blobs > 0], probability[blobs > 0].astype(float) ** 2)
        probability[(blobs > 0) & (blobs != strength.argmax())] = 0


def _at_least(probability: np.ndarray, threshold: float) -> np.ndarray:
    """Non-negative floats are ordered like their bit patterns, which NumPy compares far faster."""
    return probability.view(np.uint16) >= np.float16(threshold).view(np.uint16)
