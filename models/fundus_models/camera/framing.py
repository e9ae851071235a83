"""Changes to how the retina is framed: its place, its side, its border and its surround."""

from dataclasses import replace

import cv2
import numpy as np

from fundus_models.camera.shot import Shot

LEAST_HEIGHT = 0.66  # of the circle; few cameras show less
_EDGE = -0.006  # radii; the outline's own soft edge is not part of the surround


def shift(shot: Shot, right: float, down: float) -> Shot:
    """The eye moves by whole pixels, about this many radii, behind an aperture that stays where it is."""
    steps = [np.sign(each) * np.ceil(abs(each) * shot.circle.radius) for each in (right, down)]
    motion = np.c_[np.eye(2), steps]
    moved = cv2.warpAffine(
        shot.pixels, motion, shot.size, flags=cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE
    )
    return shot.with_retina(moved, (np.abs(steps).max() + 2) / shot.circle.radius)


def mirror(shot: Shot) -> Shot:
    circle = shot.circle._replace(x=shot.size[0] - shot.circle.x)
    return replace(shot, pixels=cv2.flip(shot.pixels, 1), circle=circle, field=cv2.flip(shot.field, 1))


def clip(shot: Shot, share: float) -> Shot:
    """Hide a further `share` of the circle's height, half at the top and half at the bottom."""
    _, top, _, height = cv2.boundingRect(shot.field)
    diameter = 2 * shot.circle.radius
    # One that is clipped closely already still loses a little, or it would pass untested.
    lost = max(min(share * diameter, height - LEAST_HEIGHT * diameter), share * diameter / 3)
    pixels, field = shot.pixels.copy(), shot.field.copy()
    for rows in (np.s_[: top + round(lost / 2)], np.s_[top + height - round(lost / 2) :]):
        pixels[rows], field[rows] = shot.surround, 0
    return replace(shot, pixels=pixels, field=field)


def blank_surround(shot: Shot, level: int = 0) -> Shot:
    """A plain surround, with no text, tag or notch."""
    pixels = cv2.copyTo(shot.pixels, shot.inset(_EDGE), np.full_like(shot.pixels, level))
    return replace(shot, pixels=pixels, surround=(level,) * 3)


def mark_surround(shot: Shot, random: np.random.Generator) -> Shot:
    """Another camera's surround: a black that is not quite black, a notch, and a caption in each corner."""
    (x, y, radius, _), level = shot.circle, int(random.integers(2, 9))
    pixels = np.full_like(shot.pixels, level)
    left, top, width, height = cv2.boundingRect(shot.field)
    captions = [random.choice(["OD", "OS"]), "45", f"{random.integers(100):02}", f"F{random.integers(1, 8)}"]
    scale, thickness, gap = radius / 260, max(1, round(radius / 150)), round(0.02 * radius)
    for corner, text in enumerate(random.permutation(captions)):
        (across, tall), _ = cv2.getTextSize(text, cv2.FONT_HERSHEY_SIMPLEX, scale, thickness)
        start = left + width - gap - across if corner % 2 else left + gap
        base = top + height - gap if corner // 2 else top + gap + tall
        cv2.putText(
            pixels, text, (start, base), cv2.FONT_HERSHEY_SIMPLEX, scale, (235,) * 3, thickness, cv2.LINE_AA
        )
    # The notch is a bump in the aperture, which shows a little more retina.
    angle = random.uniform(0.35, 0.6) * random.choice([-1, 1])
    direction = np.array([np.cos(angle), np.sin(angle)])
    beside = cv2.getRectSubPix(shot.pixels, (5, 5), ((x, y) + 0.96 * radius * direction).tolist())
    centre = np.round((x, y) + 0.98 * radius * direction).astype(int).tolist()
    cv2.circle(pixels, centre, round(0.06 * radius), cv2.mean(beside)[:3], -1, cv2.LINE_AA)
    return replace(shot, pixels=cv2.copyTo(shot.pixels, shot.field, pixels), surround=(level,) * 3)
