"""Random changes to a training frame. Every draw comes from the generator that is passed in."""

import cv2
import numpy as np

from fundus_models.training.hyperparameters import Augmentation


def random_view(
    settings: Augmentation, random: np.random.Generator, centre: np.ndarray, side: int
) -> np.ndarray:
    """A 3x3 matrix from the pixel indices of a `side`-pixel view to those of the frame, about `centre`."""
    angle = np.radians(random.uniform(-1, 1) * settings.rotation)
    turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    view = np.eye(3)
    view[:2, :2] = (
        turn * _factor(random, settings.scale) * (random.choice([-1, 1], 2) if settings.flip else 1)
    )
    view[2, :2] = random.uniform(-1, 1, 2) * settings.perspective / side
    to_origin, to_centre = np.eye(3), np.eye(3)
    to_origin[:2, 2] = -(side - 1) / 2
    to_centre[:2, 2] = centre - 0.5 + random.uniform(-1, 1, 2) * settings.shift * side
    return to_centre @ view @ to_origin


def warp(plane: np.ndarray, view: np.ndarray, side: int, fill: int = 0) -> np.ndarray:
    """What `view` shows of a uint8 (h, w) or (h, w, 3) array."""
    options = {"flags": cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, "borderValue": (fill,) * 3}
    return cv2.warpPerspective(plane, view, (side, side), **options)


def relight(pixels: np.ndarray, settings: Augmentation, random: np.random.Generator, zero: int) -> np.ndarray:
    """Change the colour, lighting and sharpness of uint8 (h, w, 3) pixels. Gains leave level `zero` alone."""
    saturation, contrast = _factor(random, settings.saturation), _factor(random, settings.contrast)
    gain = _factor(random, settings.brightness) * _factor(random, settings.colour, 3)
    mixing = gain[:, None] * (saturation * np.eye(3) + (1 - saturation) * np.array([0.299, 0.587, 0.114]))
    mean = np.array(cv2.mean(pixels)[:3]) - zero
    offset = zero + mixing @ ((1 - contrast) * mean - contrast * zero)
    pixels = cv2.transform(pixels, np.c_[contrast * mixing, offset])
    if settings.gamma:
        levels = 255 * np.linspace(0, 1, 256) ** _factor(random, settings.gamma)
        pixels = cv2.LUT(pixels, levels.round().astype(np.uint8))
    if settings.lighting:
        corners = _factor(random, settings.lighting, (3, 3, 1)).astype(np.float32)
        field = cv2.resize(corners, pixels.shape[1::-1], interpolation=cv2.INTER_CUBIC)[..., None]
        pixels = ((pixels.astype(np.float32) - zero) * field + zero).clip(0, 255).astype(np.uint8)
    if random.random() < settings.flare:
        pixels = cv2.add(pixels, _flare(len(pixels), random), dtype=cv2.CV_8U)
    if settings.noise and random.random() < 0.5:
        grain = random.standard_normal(pixels.shape, np.float32) * np.float32(
            random.uniform(0, settings.noise)
        )
        pixels = cv2.add(pixels, grain, dtype=cv2.CV_8U)
    if settings.blur and random.random() < 0.5:
        pixels = cv2.GaussianBlur(pixels, (0, 0), random.uniform(0.1, 1) * settings.blur)
    return pixels


def _flare(side: int, random: np.random.Generator) -> np.ndarray:
    """float32 (side, side, 3) light to add: a band that curves through a random point."""
    radius, angle = side * random.uniform(0.5, 3), random.uniform(0, 2 * np.pi)
    x, y = random.uniform(0, side, 2) + radius * np.array([np.cos(angle), np.sin(angle)])
    across = (np.hypot(np.arange(side) - x, np.arange(side)[:, None] - y) - radius) / side
    band = np.exp(-((across / random.uniform(0.015, 0.15)) ** 2))
    return (band[..., None] * random.uniform(40, 220) * random.uniform(0.4, 1, 3)).astype(np.float32)


def _factor(random: np.random.Generator, limit: float, shape: int | tuple[int, ...] = ()) -> np.ndarray:
    return (1 + limit) ** random.uniform(-1, 1, shape)
