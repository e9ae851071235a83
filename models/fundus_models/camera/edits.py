"""The simulator's edits, by the name of the shortcut that each tests.

A property's edits together span about what separates the 10th from the 90th percentile of EyePACS, which
benchmarks/camera_strengths.py measures.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fundus_models.camera import artefacts, framing, optics
from fundus_models.camera.shot import Shot

CameraEdit = Callable[[Shot, np.random.Generator], Shot]


class Spread(NamedTuple):
    """A property's 2nd, 10th, 90th and 98th percentiles in EyePACS."""

    least: float
    low: float
    high: float
    most: float

    def step(self, value: float, direction: int) -> float:
        """Half of `low` to `high` each way. What would go past an extreme goes the other way instead."""
        span = self.high - self.low
        middle = np.clip(value, self.least + span / 2, self.most - span / 2)
        return direction * float(np.clip(span / 2 + direction * (middle - value), 0, span))


COOLNESS = Spread(0.34, 0.49, 1.08, 1.23)
LOG_BRIGHTNESS = Spread(*np.log([38, 57, 141, 169]))
COOLING = np.array([0.534, 0.845])  # Green and blue, as shares of red, vary together in this proportion.


def _cooled(shot: Shot, direction: int) -> Shot:
    red, *others = shot.mean + 0.5
    return optics.tint(shot, *COOLING * COOLNESS.step(COOLING @ others / red, direction))


def _exposed(shot: Shot, direction: int) -> Shot:
    return optics.expose(shot, np.exp(LOG_BRIGHTNESS.step(np.log(shot.mean.mean() + 0.5), direction)))


EDITS: dict[str, dict[str, CameraEdit]] = {
    "outside": {
        "blank surround": lambda shot, _: framing.blank_surround(shot),
        "captions and notch": framing.mark_surround,
    },
    "artefacts": {"orbs": artefacts.add_orbs, "glare": artefacts.add_glare},
    "colour": {
        "cooler": lambda shot, _: _cooled(shot, 1),
        "warmer": lambda shot, _: _cooled(shot, -1),
        "greener": lambda shot, _: optics.tint(shot, green=0.045, blue=-0.03),
        "pinker": lambda shot, _: optics.tint(shot, green=-0.045, blue=0.03),
    },
    "exposure": {"darker": lambda shot, _: _exposed(shot, -1), "brighter": lambda shot, _: _exposed(shot, 1)},
    "lighting": {
        "one side in shade": lambda shot, random: optics.shade(shot, 0.4, random.uniform(0, 2 * np.pi)),
        "dark periphery": lambda shot, _: optics.shade(shot, vignette=0.45),
        "dark centre": lambda shot, _: optics.shade(shot, vignette=-0.45),
    },
    "focus": {
        "blurred": lambda shot, _: optics.defocus(shot, 0.005),
        "sharpened": lambda shot, _: optics.sharpen(shot, 0.004, 0.5),
    },
    "noise": {
        "grainy": lambda shot, random: optics.add_noise(shot, 0.015, random),
        "denoised": lambda shot, _: optics.denoise(shot),
    },
    # Every EyePACS file has one JPEG quality, so this is that of a common export instead.
    "compression": {"JPEG quality 60": lambda shot, _: optics.compress(shot, 60)},
    "border": {"clipped": lambda shot, _: framing.clip(shot, 0.2)},
    "eye": {"mirrored": lambda shot, _: framing.mirror(shot)},
}

# What a second photograph from the same camera would change. These are the other edits' controls.
HARMLESS: dict[str, CameraEdit] = {
    "shifted right": lambda shot, _: framing.shift(shot, 0.007, 0.002),
    "shifted up": lambda shot, _: framing.shift(shot, -0.002, -0.007),
}


def another_camera(shot: Shot, share: float, random: np.random.Generator) -> Shot:
    """For training: each kind of edit but mirroring, with probability `share`."""
    for name in (
        "colour",
        "exposure",
        "lighting",
        "artefacts",
        "focus",
        "noise",
        "border",
        "outside",
        "compression",
    ):
        if random.random() < share:
            choices = list(EDITS[name].values())
            shot = choices[random.integers(len(choices))](shot, random)
    return shot
