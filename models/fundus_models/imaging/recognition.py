"""Refuse a picture that is not a fundus photograph.

A smooth field with a round edge passes as it is, because a very poor photograph shows no more than that.
Any other picture has to show vessels. None has to be red, as red-free and processed copies are not.
"""

from typing import NamedTuple

import cv2
import numpy as np

from fundus_models.errors import UnusablePhotograph
from fundus_models.imaging.geometry import Circle, Geometry
from fundus_models.imaging.retina import Outline

_COARSE, _FINE = 64, 224  # pixels across the whole field, and across its middle
_DARK = 20  # grey levels; contrast on less light than this is mostly noise
_BLACK = 8  # grey levels
_CLEAR_EDGE = 0.6  # of an outline's support


class _Surface(NamedTuple):
    """A field seen too coarsely for vessels and grain to count. Contrasts are shares of its brightness."""

    texture: float
    """The upper quartile of the difference from the neighbourhood."""
    edges: float
    """The slope, per pixel, that a tenth of it exceeds."""
    flat: float
    """The share that is exactly of its neighbours' colour, as in a drawing."""
    colour: np.ndarray
    """The mean red, green and blue."""
    hues: np.ndarray
    """For each of those, how far its share of a pixel varies from the 10th to the 90th percentile."""

    @property
    def white_or_blue(self) -> bool:
        red, green, blue = self.colour
        return blue > min(220, 1.15 * max(red, green))


def require_fundus(pixels: np.ndarray, source_size: tuple[int, int], outline: Outline) -> None:
    """For uint8 RGB (h, w, 3) pixels that span the source."""
    if not _is_fundus(pixels, source_size, outline):
        found = "what is in its round field" if outline.support else "it has no round field, and what is lit"
        raise UnusablePhotograph(f"not a fundus photograph: {found} does not look like one retina")


def _is_fundus(pixels: np.ndarray, source_size: tuple[int, int], outline: Outline) -> bool:
    circle, support = outline
    frame = Geometry.square(source_size, circle, _COARSE)
    coarse, field = frame.glance(pixels), frame.retina(margin=0.15)
    if not support:
        field = field & (coarse.max(axis=2) > _BLACK)
    if field.sum() < 50:
        return False
    surface = _surface(coarse, field)
    red, _, blue = surface.colour
    # Shadow hides much of a poor photograph's edge, but anything may have a little that is round.
    if support > _CLEAR_EDGE or (support and red > 1.2 * blue):
        if surface.edges > 0.35 or (surface.flat > 0.5 and surface.edges > 0.02):
            return False
        small = (2 * circle.radii / source_size).max() < 0.35
        busy = surface.texture > 0.08 and surface.edges > 0.15
        if not (small or busy or surface.hues.max() > 0.3 or surface.white_or_blue):
            return True
    elif max(source_size) > 1.9 * min(source_size) or not _is_all_retina(surface, field):
        return False
    return _shows_vessels(pixels, source_size, circle)


def _surface(coarse: np.ndarray, field: np.ndarray) -> _Surface:
    grey, colours = coarse @ np.full(3, 1 / 3, np.float32), coarse[field].astype(np.float32)
    level = grey[field].mean() + _DARK
    slopes = _slopes(grey)[field] / 8
    shares = np.sort((colours[::4] + 5) / (colours[::4] + 5).sum(axis=1, keepdims=True), axis=0)
    return _Surface(
        texture=_quantile(np.abs(grey - cv2.blur(grey, (5, 5)))[field], 0.75) / level,
        edges=_quantile(slopes, 0.9) / level,
        flat=float(np.mean(slopes < 1e-3)),
        colour=colours[::4].mean(axis=0),
        hues=shares[len(shares) * 9 // 10] - shares[len(shares) // 10],
    )


def _is_all_retina(surface: _Surface, lit: np.ndarray) -> bool:
    """One smooth patch in one range of colours: not a room around a lens, sky, paper or a page of eyes."""
    _, patches = cv2.connectedComponents(cv2.erode(lit.view(np.uint8), None))
    areas = np.bincount(patches.ravel(), minlength=2)[1:]
    return bool(
        areas.max() > 0.8 * areas.sum()
        and surface.edges < 0.22
        and surface.flat < 0.1
        and surface.hues[2] < 0.15
        and not surface.white_or_blue
    )


def _shows_vessels(pixels: np.ndarray, source_size: tuple[int, int], circle: Circle) -> bool:
    """The narrower view leaves out the eyelids of an ultra-widefield, and the wider reaches the arcades."""
    room = (source_size / circle.radii).min()
    views = [circle._replace(radius=circle.radius * min(0.8, share * room)) for share in (0.3, 0.5)]
    return any(_has_dark_lines(pixels, Geometry.square(source_size, view, _FINE)) for view in views)


def _has_dark_lines(pixels: np.ndarray, frame: Geometry) -> bool:
    """Whether long dark lines run every way, and outdo the light ones.

    Fur, grain and the edges of things give as many light lines as dark. Print and layers run one way.
    """
    field = frame.retina(margin=0.03)
    if field.mean() < 0.2:
        return False
    green = frame.image(pixels)[..., 1].astype(np.float32)
    smooth, level = cv2.GaussianBlur(green, (0, 0), 1.2), cv2.GaussianBlur(green, (0, 0), 10) + _DARK
    xx, xy, yy = (cv2.Sobel(smooth, -1, 2 - dy, dy) for dy in range(3))
    # A line curves along one axis alone, and unlike an edge is level where it does.
    curvature, direction = xx + yy, xx - yy + 2j * xy
    lines = (np.minimum(np.abs(curvature), np.abs(direction)) - _slopes(smooth) / 2).clip(0) / level * field
    dark, light = lines * (curvature > 0), lines * (curvature < 0)
    long_dark, long_light = _long_lines(dark, field), _long_lines(light, field)
    if long_dark.sum() - long_light.sum() < 0.006 * field.sum():
        return False
    turns = np.exp(1j * np.angle(direction[long_dark]))
    one_way, two_ways = abs(turns.mean()), abs((turns**2).mean())
    return _quantile(dark[field], 0.98) > _quantile(light[field], 0.98) and max(one_way, two_ways) < 0.55


def _long_lines(strength: np.ndarray, field: np.ndarray) -> np.ndarray:
    """Boolean: those of the strongest pixels that join up over a tenth of the frame."""
    strong = strength > _quantile(strength[field], 0.92)
    _, blobs, boxes, _ = cv2.connectedComponentsWithStats(strong.view(np.uint8))
    return strong & (np.hypot(boxes[:, cv2.CC_STAT_WIDTH], boxes[:, cv2.CC_STAT_HEIGHT]) >= 20)[blobs]


def _slopes(plane: np.ndarray) -> np.ndarray:
    return cv2.magnitude(cv2.Sobel(plane, -1, 1, 0), cv2.Sobel(plane, -1, 0, 1))


def _quantile(values: np.ndarray, share: float) -> float:
    """Several times faster than NumPy's, on so few values."""
    return float(np.sort(values)[int(share * len(values))])
