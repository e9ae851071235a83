"""Draw a heatmap on its photograph."""

import numpy as np
from matplotlib import colormaps

# Bright at the top, ordered in lightness, safe for colour-blind readers, and unlike a retina's red.
HEAT_COLOURS = colormaps["viridis"]


def heat_overlay(frame: np.ndarray, heat: np.ndarray) -> np.ndarray:
    """Positive `heat` (h, w) over a grey copy of the uint8 RGB (h, w, 3) `frame`.

    Full colour is the 99.9th percentile of the positive values, so that a few hot pixels do not dim the rest.
    """
    grey = 0.75 * frame @ np.array([0.15, 0.75, 0.1])
    top = np.percentile(heat[heat > 0], 99.9) if (heat > 0).any() else 1
    level = (heat / top).clip(0, 1)
    opacity = np.minimum(2.2 * level, 0.55 + 0.3 * level)[..., None]
    return (grey[..., None] * (1 - opacity) + 255 * HEAT_COLOURS(level)[..., :3] * opacity).astype(np.uint8)
