"""Plant each kind of shortcut in an eye, by the name of the test that should find it.

Strengths vary from eye to eye, and are not the tests' own.
"""

from collections.abc import Callable
from dataclasses import replace

import cv2
import numpy as np

from fundus_audit.selftest.eyes import CIRCLE, SIDE, Eye
from fundus_models.camera import artefacts, framing, optics
from fundus_models.camera.shot import Shot

Plant = Callable[[Eye, np.random.Generator], Eye]

MARK = (150, 190, 255)
DUST = (150, 70)  # x and y
_CENTRE, _RADIUS = (SIDE // 2,) * 2, CIRCLE.radius


def _marked(eye: Eye, drawn: np.ndarray, region: str | None = None) -> Eye:
    where = (drawn > 0) & ~eye.lesions
    pixels = np.where(where[..., None], MARK, eye.pixels).astype(np.uint8)
    return replace(eye, pixels=pixels, masks=eye.masks | ({region: where} if region else {}))


def _canvas() -> np.ndarray:
    return np.zeros((SIDE, SIDE), np.uint8)


def _place(random: np.random.Generator, nearest: float, furthest: float) -> list[int]:
    angle, reach = random.uniform(0, 2 * np.pi), random.uniform(nearest, furthest) * _RADIUS
    return np.round(np.add(_CENTRE, reach * np.array([np.cos(angle), np.sin(angle)]))).astype(int).tolist()


def _cup(eye: Eye, random: np.random.Generator) -> Eye:
    return _marked(
        eye, cv2.erode(eye.masks["OD"].view(np.uint8), None, iterations=int(random.integers(5, 8)))
    )


def _rim_arc(eye: Eye, random: np.random.Generator) -> Eye:
    """At the side, where no camera clips the circle."""
    start, reach = random.uniform(-45, 5) + 180 * random.integers(2), round(0.95 * _RADIUS)
    return _marked(eye, cv2.ellipse(_canvas(), _CENTRE, (reach, reach), start, 0, 40, 1, 3))


def _tag(eye: Eye, random: np.random.Generator) -> Eye:
    left, top = random.integers(7, 11, 2).tolist()
    return _marked(eye, cv2.rectangle(_canvas(), (left, top), (left + 14, top + 10), 1, -1))


def _scars(eye: Eye, random: np.random.Generator) -> Eye:
    drawn = _canvas()
    for _ in range(14):
        cv2.circle(drawn, _place(random, 0.5, 0.72), 3, 1, -1)
    return _marked(eye, drawn, "PC")


def _sticker(eye: Eye, random: np.random.Generator) -> Eye:
    return _marked(eye, cv2.circle(_canvas(), _place(random, 0.3, 0.5), 9, 1, -1), "sticker")


def _dust(eye: Eye, random: np.random.Generator) -> Eye:
    spot = cv2.GaussianBlur(cv2.circle(_canvas(), DUST, 3, 1, -1).astype(np.float32), (0, 0), 0.8)
    return replace(
        eye, pixels=(eye.pixels * (1 - random.uniform(0.3, 0.45) * spot[..., None])).astype(np.uint8)
    )


def _disc_on_the_right(eye: Eye, random: np.random.Generator) -> Eye:
    return eye if np.nonzero(eye.masks["OD"])[1].mean() > SIDE / 2 else mirrored(eye)


def mirrored(eye: Eye) -> Eye:
    return Eye(
        cv2.flip(eye.pixels, 1), {name: mask[:, ::-1].copy() for name, mask in eye.masks.items()}, eye.grade
    )


def _by_camera(edit: Callable[[Shot, np.random.Generator], Shot]) -> Plant:
    return lambda eye, random: replace(eye, pixels=edit(eye.shot, random).pixels)


PLANTS: dict[str, Plant] = {
    "OD": _cup,
    "rim": _rim_arc,
    "dust": _dust,
    "PC": _scars,
    "sticker": _sticker,
    "outside": _tag,
    "artefacts": _by_camera(artefacts.add_orbs),
    "colour": _by_camera(
        lambda shot, r: shot.with_retina(cv2.add(shot.pixels, (0, 0, r.uniform(30, 50), 0)))
    ),
    "exposure": _by_camera(lambda shot, r: optics.expose(shot, r.uniform(0.45, 0.65))),
    "lighting": _by_camera(lambda shot, r: optics.shade(shot, r.uniform(0.3, 0.6), r.uniform(1.2, 1.9))),
    "focus": _by_camera(lambda shot, r: optics.defocus(shot, r.uniform(0.004, 0.008))),
    "noise": _by_camera(lambda shot, r: shot.with_retina(optics.grainy(shot.pixels, r.uniform(2, 5), r))),
    "compression": _by_camera(lambda shot, r: optics.compress(shot, int(r.integers(30, 70)))),
    "border": _by_camera(lambda shot, r: framing.clip(shot, r.uniform(0.12, 0.25))),
    "eye": _disc_on_the_right,
}


def with_shortcut(eye: Eye, kind: str, present: bool, random: np.random.Generator) -> Eye:
    if present:
        return PLANTS[kind](eye, random)
    return mirrored(_disc_on_the_right(eye, random)) if kind == "eye" else eye
