"""A gradability score that needs no labels: how much of the retina shows vessel-sized detail."""

import cv2
import numpy as np

from fundus_models.imaging.photograph import Photograph

_SIDE, _CELLS = 192, 6
_CLEAR = 0.014  # the relative contrast of a sharp, well-lit patch of retina
_DARK = 25  # grey levels; contrast on less light than this is mostly noise


def gradability(photograph: Photograph) -> float:
    """From 0 to 1. Blur, haze, glare and shadow all lower it, in proportion to the area that they spoil."""
    geometry = photograph.geometry(_SIDE)
    green = geometry.glance(photograph.pixels)[..., 1].astype(np.float32)
    fine, coarse = (cv2.GaussianBlur(green, (0, 0), sigma) for sigma in (0.7, 1.8))
    inside = geometry.retina(margin=0.06).astype(np.float32)
    contrast = np.abs(fine - coarse) / (coarse + _DARK) * inside
    detail, area = (cv2.resize(p, (_CELLS, _CELLS), interpolation=cv2.INTER_AREA) for p in (contrast, inside))
    return float(np.minimum(detail / _CLEAR, area).sum() / max(area.sum(), 1e-6))
