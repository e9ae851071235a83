"""Photographs decoded and cropped once."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import cv2
import numpy as np

from fundus_models.imaging.geometry import Geometry

UNSURE = 127  # Coverage of about a half says nothing of a pixel, so it adds no loss and is not scored.


@dataclass(frozen=True)
class Example:
    """`path` is a .npy file of uint8 (size, size, 3). `masks_path` one of (regions, size, size) coverage."""

    path: str
    truth: int | tuple[int, ...] | None = None
    masks_path: str | None = None
    marks: Mapping[str, np.ndarray] = field(default_factory=dict)
    """For each annotated region, float32 (n, 2) frame points that lie on it; none if it is absent."""
    patient: str = ""
    plain_path: str | None = None
    """The frame before `flatten` or `clahe`, where the simulator needs it and `path` has had them."""
    geometry: Geometry | None = None


def around_middle(middle: np.ndarray, reach: float) -> np.ndarray:
    """uint8 coverage of a region whose edge is somewhere within `reach` pixels of its boolean `middle`."""
    distance = cv2.distanceTransform((~middle).view(np.uint8), cv2.DIST_L2, 5)
    return np.select([middle, distance <= reach], [255, UNSURE]).astype(np.uint8)


def sample_marks(coverage: np.ndarray, most: int = 200) -> np.ndarray:
    """Points on a uint8 coverage plane, eight to a blob, favouring small blobs so that they are seen too."""
    count, blobs, sizes, _ = cv2.connectedComponentsWithStats((coverage > 64).view(np.uint8))
    rows, columns = np.nonzero(blobs)
    if count == 1:
        return np.empty((0, 2), np.float32)
    weights = sizes[blobs[rows, columns], cv2.CC_STAT_AREA] ** -0.5
    chosen = np.random.default_rng(0).choice(len(rows), min(most, 8 * (count - 1)), p=weights / weights.sum())
    return np.c_[columns[chosen], rows[chosen]].astype(np.float32) + 0.5
