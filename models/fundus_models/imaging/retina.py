"""Find the retina's outline."""

import cv2
import numpy as np

from fundus_models.errors import UnusablePhotograph
from fundus_models.imaging.geometry import Circle


def fit_retina(pixels: np.ndarray, source_size: tuple[int, int]) -> Circle:
    """The circle, in source pixels, around the lit field of uint8 (h, w, 3) pixels that span the source."""
    step = max(1, min(pixels.shape[:2]) // 300)
    brightness = cv2.medianBlur(np.ascontiguousarray(pixels[::step, ::step, 0]), 5)
    floor, level = np.percentile(brightness, [2, 75])
    lit = (brightness > floor + max(3, 0.12 * (level - floor))).astype(np.uint8)
    contours, _ = cv2.findContours(lit, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    if not contours:
        raise UnusablePhotograph("no retina found: the frame is blank")
    edge = max(contours, key=len)[:, 0].astype(float)
    edge = edge[((edge > 0) & (edge < np.subtract(lit.shape[::-1], 1))).all(axis=1)] + 0.5
    x, y, constant = np.linalg.lstsq(np.c_[2 * edge, np.ones(len(edge))], (edge**2).sum(axis=1))[0]
    scale = source_size[0] / lit.shape[1]
    return Circle(float(x * scale), float(y * scale), float(np.sqrt(constant + x**2 + y**2) * scale))
