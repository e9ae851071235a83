"""Generate photographs with known lesions from scikit-image's retina (Mikael Häggström, CC0).

Positions and lengths here are in retina radii from the retina's centre.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np
import skimage.data

from fundus_models.regions import MACULA_RADIUS

# Measured on the original, a left eye.
_SIDE, _CENTRE, _RADIUS = 1411, (705, 703), 694  # pixels
_DISC, _DISC_RADII, _FOVEA = (-0.703, -0.076), (0.137, 0.148), (0.009, -0.006)

FIELD = 0.48  # the generated retina's radius, in frame widths

# Each lesion's colour relative to the retina under it, and the softness of its edge.
_LOOKS = {
    "HE": ((0.78, 0.50, 0.62), 0.0035),
    "MA": ((0.78, 0.48, 0.60), 0.0016),
    "SE": ((1.08, 1.62, 1.95), 0.0070),
    "EX": ((1.2, 1.85, 1.35), 0.0016),
}
# How many MA, HE, EX clusters and SE each ICDR grade gets. Severe is over 20 haemorrhages a quadrant.
_COUNTS = {
    0: (0, 0, 0, 0),
    1: (7, 0, 0, 0),
    2: (14, 10, 2, 1),
    3: (30, 88, 3, 4),
    4: (30, 40, 4, 3),
}


@dataclass(frozen=True)
class GeneratedEye:
    """`pixels` is uint8 RGB (size, size, 3). `masks` has boolean (size, size) MA, HE, EX, SE, OD and MC."""

    pixels: np.ndarray
    masks: dict[str, np.ndarray]


def generate_eye(rng: np.random.Generator, grade: int, size: int, left: bool = True) -> GeneratedEye:
    """One photograph whose lesions make it ICDR `grade`. Nothing else about it depends on the grade."""
    y, x = (np.mgrid[:size, :size].astype(np.float32) + 0.5 - size / 2) / (FIELD * size)
    radii = np.hypot(x, y)
    u, v = _distort(rng, x if left else -x, y)
    original = _original(size)
    scale = size / _SIDE
    pixels = cv2.remap(
        original, (u * _RADIUS + _CENTRE[0]) * scale, (v * _RADIUS + _CENTRE[1]) * scale, cv2.INTER_LINEAR
    ).astype(np.float32)
    from_disc = np.hypot((u - _DISC[0]) / _DISC_RADII[0], (v - _DISC[1]) / _DISC_RADII[1])
    fovea = np.argmin((u - _FOVEA[0]) ** 2 + (v - _FOVEA[1]) ** 2)
    masks = {"OD": from_disc <= 1, "MC": np.hypot(x - x.flat[fovea], y - y.flat[fovea]) <= MACULA_RADIUS}

    free = (radii < 0.95) & (from_disc > 1.15)
    for lesion, outlines in _outlines(rng, grade, np.array([x.flat[fovea], y.flat[fovea]])).items():
        drawn = np.zeros((size, size), np.uint8)
        for outline in outlines:
            corners = np.round(((outline * FIELD + 0.5) * size - 0.5) * 16).astype(np.int32)
            cv2.fillPoly(drawn, [corners], 1, shift=4)
        masks[lesion] = drawn.view(bool) & free
        free &= ~masks[lesion]
        if outlines:
            colour, softness = _LOOKS[lesion]
            opacity = cv2.GaussianBlur(masks[lesion].astype(np.float32), (0, 0), softness * FIELD * size)
            touched = opacity > 0.01
            opacity = (opacity * (0.85 + 0.12 * _smooth_noise(rng, 60, size)))[touched, None]
            pixels[touched] *= 1 + opacity * (np.array(colour) - 1)

    light = (1 + 0.05 * _smooth_noise(rng, 4, size)) * (1 - rng.uniform(0.15, 0.5) * radii**2)
    light *= np.clip((1 - radii) * FIELD * size + 0.5, 0, 1)
    tint = rng.uniform((0.94, 0.88, 0.45), (1, 1.02, 0.85)) * rng.uniform(0.75, 1)
    pixels += rng.standard_normal((size, size, 1), np.float32)
    pixels *= light[..., None] * tint.astype(np.float32)
    return GeneratedEye(pixels.clip(0, 255).astype(np.uint8), masks)


@cache
def _original(size: int) -> np.ndarray:
    """With its mid-tones made more orange, as most cameras render them."""
    pixels = cv2.resize(skimage.data.retina(), (size, size), interpolation=cv2.INTER_AREA)
    return (255 * (pixels / 255) ** (1.15, 0.88, 1)).astype(np.uint8)


def _smooth_noise(rng: np.random.Generator, cells: int, size: int) -> np.ndarray:
    coarse = rng.standard_normal((cells, cells), np.float32)
    return cv2.resize(coarse, (size, size), interpolation=cv2.INTER_CUBIC)


def _distort(rng: np.random.Generator, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each pixel lies on the original. Bending the vessels makes every eye a different one."""
    turn, zoom, flip = rng.uniform(-0.3, 0.3), rng.uniform(0.85, 0.92), float(rng.choice([-1, 1]))
    cos, sin = float(zoom * np.cos(turn)), float(zoom * np.sin(turn))
    u = cos * x - sin * y + 0.028 * _smooth_noise(rng, 7, len(x)) - rng.uniform(0.03, 0.08)
    v = flip * (sin * x + cos * y) + 0.028 * _smooth_noise(rng, 7, len(x))
    beyond = np.maximum(np.hypot(u, v) / 0.98, 1)
    return u / beyond, v / beyond


def _outlines(rng: np.random.Generator, grade: int, fovea: np.ndarray) -> dict[str, list[np.ndarray]]:
    """Each lesion type's polygons, as (corners, 2) arrays."""
    aneurysms, haemorrhages, clusters, spots = _COUNTS[grade]
    outlines = {
        "HE": [
            _blob(rng, at, 0.012 + rng.exponential(0.008), 0.2) for at in _places(rng, haemorrhages, 0.88)
        ],
        "MA": [_blob(rng, at, rng.uniform(0.005, 0.009), 0.04) for at in _places(rng, aneurysms, 0.55)],
        "SE": [_blob(rng, at, rng.uniform(0.025, 0.045), 0.14) for at in _places(rng, spots, 0.55)],
        "EX": [
            _blob(rng, fovea + at + rng.normal(0, 0.05, 2), 0.004 + rng.exponential(0.004), 0.25)
            for at in _places(rng, clusters, 0.45)
            for _ in range(22)
        ],
    }
    if grade == 4:  # A boat-shaped preretinal haemorrhage makes it proliferative.
        centre = np.array([rng.uniform(-0.2, 0.2), rng.uniform(0.3, 0.55)])
        boat = _blob(rng, centre, rng.uniform(0.12, 0.17), 0.04)
        outlines["HE"].append(np.maximum(boat, (-1, centre[1])))
    return outlines


def _places(rng: np.random.Generator, count: int, reach: float) -> Iterator[np.ndarray]:
    """Random points, dealt to the four quadrants in turn, that spare the fovea."""
    for quadrant in rng.integers(4) + np.arange(count):
        angle = (quadrant + rng.random()) * np.pi / 2
        yield np.sqrt(rng.uniform(0.15**2, reach**2)) * np.array([np.cos(angle), np.sin(angle)])


def _blob(rng: np.random.Generator, centre: np.ndarray, radius: float, roughness: float) -> np.ndarray:
    angles, waves = np.linspace(0, 2 * np.pi, 40, endpoint=False), np.arange(2, 7)[:, None]
    ripples = rng.normal(0, 2 * roughness / waves) * np.cos(waves * angles + rng.uniform(0, 7, waves.shape))
    return centre + radius * np.exp(ripples.sum(axis=0))[:, None] * np.c_[np.cos(angles), np.sin(angles)]
