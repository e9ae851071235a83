"""Draw a heatmap on its photograph."""

import numpy as np
from matplotlib import colormaps

# Bright at the top, ordered in lightness, safe for colour-blind readers, and unlike a retina's red.
HEAT_COLOURS = colormaps["viridis"]


def heat_levels(heat: np.ndarray) -> np.ndarray:
    """In 0..1. Full is the positive values' 99.9th percentile, so a few hot pixels do not dim the rest."""
    top = np.percentile(heat[heat > 0], 99.9) if (heat > 0).any() else 1
    return (heat / top).clip(0, 1)


def heat_colours(levels: np.ndarray) -> np.ndarray:
    """RGBA in 0..1, on a further last axis. Weak heat is nearly transparent."""
    colours = HEAT_COLOURS(levels)
    colours[..., 3] = np.minimum(2.2 * levels, 0.55 + 0.3 * levels)
    return colours


def heat_layer(heat: np.ndarray) -> np.ndarray:
    """Positive `heat` (h, w) as uint8 RGBA, to lay over a photograph in its own colours."""
    return (255 * heat_colours(heat_levels(heat))).round().astype(np.uint8)


def heat_overlay(frame: np.ndarray, heat: np.ndarray) -> np.ndarray:
    """Positive `heat` (h, w) over a grey copy of the uint8 RGB (h, w, 3) `frame`."""
    grey = 0.75 * frame @ np.array([0.15, 0.75, 0.1])
    colours, opacity = np.split(heat_colours(heat_levels(heat)), [3], axis=-1)
    return (grey[..., None] * (1 - opacity) + 255 * colours * opacity).astype(np.uint8)
