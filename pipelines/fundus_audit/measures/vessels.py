"""Find vessels without a network, as dark ridges at several widths."""

from functools import reduce

import cv2
import numpy as np

from fundus_models.imaging.photograph import Photograph
from fundus_models.imaging.placed import PlacedMap
from fundus_models.imaging.preprocessing import flatten_lighting

SIZE = 512
_SCALES = (0.9, 1.5, 2.4)  # Gaussian sigmas in pixels, from a small branch to an arcade
_SHORTEST = 24  # pixels; shorter marks are haemorrhages or noise


def find_vessels(photograph: Photograph) -> PlacedMap:
    """A boolean mask, from the Hessian of the green channel with hysteresis (after Sato and Frangi)."""
    geometry = photograph.geometry(SIZE)
    green = flatten_lighting(geometry.glance(photograph.pixels), geometry, green_only=True)
    # Bright things are levelled first, or the dark gaps between exudates would pass for vessels.
    green = np.minimum(green, 136).astype(np.float32)
    inside = geometry.retina(margin=0.025)
    strength = reduce(np.maximum, (_ridges(green, sigma) for sigma in _SCALES)) * inside
    strong, weak = np.percentile(strength[::2, ::2][inside[::2, ::2]], [95, 86])
    _, blobs, boxes, _ = cv2.connectedComponentsWithStats((strength > max(weak, 0.8)).view(np.uint8))
    seeded = np.bincount(blobs[strength > max(strong, 1.6)], minlength=len(boxes)) > 0
    long = np.hypot(boxes[:, cv2.CC_STAT_WIDTH], boxes[:, cv2.CC_STAT_HEIGHT]) >= _SHORTEST
    return PlacedMap((seeded & long).take(blobs), geometry.crop)


def _ridges(green: np.ndarray, sigma: float) -> np.ndarray:
    """The larger curvature less the size of the smaller, which is high on a line and low on a blob."""
    smooth = cv2.GaussianBlur(green, (0, 0), sigma)
    xx, xy, yy = (cv2.Sobel(smooth, -1, 2 - dy, dy, scale=sigma**1.7 / 4) for dy in range(3))
    mean, spread = (xx + yy) / 2, cv2.magnitude((xx - yy) / 2, xy)
    return mean + spread - np.abs(mean - spread)
