"""Light that comes from the camera and not from the retina: orbs, reflections and glare."""

import cv2
import numpy as np

from fundus_models.camera.shot import Shot


def add_orbs(shot: Shot, random: np.random.Generator) -> Shot:
    """A few pale discs, from specks on the lens, and the flash's own reflection near the middle."""
    x, y = shot.grid(2 if shot.circle.radius > 200 else 1)
    light = np.zeros(np.broadcast(x, y).shape, np.float32)
    for _ in range(random.integers(2, 5)):
        at, radius = random.uniform(-0.55, 0.55, 2).tolist(), random.uniform(0.03, 0.09)
        distance = np.sqrt((x - at[0]) ** 2 + (y - at[1]) ** 2)
        light += random.uniform(0.1, 0.25) * ((radius - distance) / (0.3 * radius)).clip(0, 1)
    at, radius = random.normal(0, 0.06, 2).tolist(), random.uniform(0.025, 0.05)
    light += random.uniform(0.3, 0.6) * np.exp(
        -np.minimum(((x - at[0]) ** 2 + (y - at[1]) ** 2) / radius**2, 30)
    )
    return _add_light(shot, light, random.uniform((0.7, 0.85, 0.8), 1))


def add_glare(shot: Shot, random: np.random.Generator) -> Shot:
    """The bright crescent at one edge, where the flash catches the iris of a small or off-centre pupil."""
    x, y = shot.grid(4)
    angle, offset = random.uniform(0, 2 * np.pi), random.uniform(0.25, 0.4)
    distance = np.sqrt((x + offset * np.cos(angle)) ** 2 + (y + offset * np.sin(angle)) ** 2)
    depth = ((distance - 1 - offset) / random.uniform(0.08, 0.16)).clip(max=0)
    return _add_light(shot, random.uniform(0.6, 1) * np.exp(depth), random.uniform((0.9, 0.75, 0.5), 1))


def _add_light(shot: Shot, light: np.ndarray, colour: np.ndarray) -> Shot:
    """`light` spans the photograph, at any resolution, in units of the retina's mean red."""
    levels = cv2.merge([cv2.convertScaleAbs(light, alpha=shot.mean[0] * share) for share in colour])
    return shot.with_retina(cv2.add(shot.pixels, cv2.resize(levels, shot.size)))


def flare(side: int, random: np.random.Generator) -> np.ndarray:
    """float32 (side, side, 3) light to add to a patch of retina: a band that curves through it."""
    radius, angle = side * random.uniform(0.5, 3), random.uniform(0, 2 * np.pi)
    x, y = random.uniform(0, side, 2) + radius * np.array([np.cos(angle), np.sin(angle)])
    across = (np.hypot(np.arange(side) - x, np.arange(side)[:, None] - y) - radius) / side
    band = np.exp(-((across / random.uniform(0.015, 0.15)) ** 2))
    return (band[..., None] * random.uniform(40, 220) * random.uniform(0.4, 1, 3)).astype(np.float32)
