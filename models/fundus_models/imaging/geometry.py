"""The one place where images, masks, maps and points change frame.

Coordinates are continuous: pixel i spans [i, i + 1), so its centre is i + 0.5. "Source" coordinates are
those of the photograph at its full stored size, whatever size it was decoded at.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, NamedTuple, Self

import cv2
import numpy as np
from PIL import Image
from scipy import sparse

Crop = Literal["retina", "none"]


class Circle(NamedTuple):
    """The camera's circle of retina, in source pixels. It may reach past the photograph's edges.

    A squeezed photograph shows it as an upright ellipse. `aspect` is then its width over its height, and
    `radius` the longer of its two. Lengths in "retina radii" are those before the squeeze.
    """

    x: float
    y: float
    radius: float
    aspect: float = 1.0

    @classmethod
    def with_radii(cls, centre: np.ndarray, radii: np.ndarray) -> Self:
        return cls(float(centre[0]), float(centre[1]), float(radii.max()), float(radii[0] / radii[1]))

    @property
    def radii(self) -> np.ndarray:
        """Pixels per retina radius, as (x, y)."""
        return self.radius * np.minimum(1, (self.aspect, 1 / self.aspect))

    def scaled(self, scale: float | np.ndarray) -> Self:
        """In a copy that was resized by one factor, or by (x, y)."""
        return self.with_radii(np.multiply(self[:2], scale), self.radii * scale)


class Box(NamedTuple):
    left: float
    top: float
    right: float
    bottom: float

    @property
    def area(self) -> float:
        return (self.right - self.left) * (self.bottom - self.top)


@dataclass(frozen=True)
class Geometry:
    """A frame of `size` (width, height) pixels that shows the box `crop` of a source photograph."""

    source_size: tuple[int, int]
    circle: Circle
    crop: Box
    size: tuple[int, int]
    window: Box | None = None
    """If only this box of the source counts as retina, because a network sees no more."""

    @classmethod
    def square(cls, source_size: tuple[int, int], circle: Circle, size: int, crop: Crop = "retina") -> Self:
        """The square in which the retina is round, or with `crop="none"` the whole photograph made square."""
        across, down = circle.radii.tolist()
        box = Box(circle.x - across, circle.y - down, circle.x + across, circle.y + down)
        return cls(source_size, circle, box if crop == "retina" else Box(0, 0, *source_size), (size, size))

    @classmethod
    def whole(cls, source_size: tuple[int, int], circle: Circle, size: tuple[int, int] | None = None) -> Self:
        """The uncropped photograph, by default in its own pixels."""
        return cls(source_size, circle, Box(0, 0, *source_size), size or source_size)

    @property
    def scale(self) -> np.ndarray:
        """Frame pixels per source pixel, as (x, y)."""
        return np.divide(self.size, np.subtract(self.crop[2:], self.crop[:2]))

    @property
    def pixels_per_radius(self) -> np.ndarray:
        """Frame pixels per retina radius, as (x, y)."""
        return self.scale * self.circle.radii

    def from_source(self, points: np.ndarray) -> np.ndarray:
        """Source (x, y) points, shape (..., 2), in this frame."""
        return (np.asarray(points) - self.crop[:2]) * self.scale

    def to_source(self, points: np.ndarray) -> np.ndarray:
        """Frame (x, y) points, shape (..., 2), in source pixels."""
        return np.asarray(points) / self.scale + self.crop[:2]

    def box_from_source(self, box: Box) -> Box:
        return Box(*self.from_source(np.reshape(box, (2, 2))).ravel().tolist())

    def box_to_source(self, box: Box) -> Box:
        return Box(*self.to_source(np.reshape(box, (2, 2))).ravel().tolist())

    def image(self, pixels: np.ndarray | Image.Image) -> np.ndarray:
        """Crop and resize uint8 (h, w, 3) pixels that span the whole source, at any resolution.

        The filter is antialiased bilinear, as in torchvision. Beyond the photograph's edges is black.
        """
        shown, picture = self._shown(), Image.fromarray(pixels) if isinstance(pixels, np.ndarray) else pixels
        on_pixels = np.reshape(self.box_to_source(Box(*shown)), (2, 2)) / self.source_size
        box = tuple((on_pixels.clip(0, 1) * picture.size).ravel())
        left, top, right, bottom = shown
        framed = np.zeros((self.size[1], self.size[0], 3), np.uint8)
        resized = picture.resize((right - left, bottom - top), Image.Resampling.BILINEAR, box)
        framed[top:bottom, left:right] = np.asarray(resized)
        return framed

    def glance(self, pixels: np.ndarray) -> np.ndarray:
        """Like `image`, for statistics rather than networks: four samples a pixel, and much faster."""
        step = np.divide(pixels.shape[1::-1], self.source_size) / self.scale / 2
        start = self.crop[:2] * step * self.scale * 2 + step / 2 - 0.5
        doubled = cv2.warpAffine(
            pixels,
            np.c_[np.diag(step), start],
            (2 * self.size[0], 2 * self.size[1]),
            flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        )
        return cv2.resize(doubled, self.size, interpolation=cv2.INTER_AREA)

    def coverage(self, mask: np.ndarray, extent: Box | None = None) -> np.ndarray:
        """The exact share of each frame pixel that a boolean (h, w) mask covers, float32 in 0..1.

        The mask's edges lie on `extent` in source pixels, by default the whole photograph. Area is
        conserved, so a lesion smaller than a frame pixel survives.
        """
        marked = np.flatnonzero(mask)
        if not len(marked):
            return np.zeros(self.size[::-1], np.float32)
        rows, columns = self._weights(mask.shape, extent, interpolate=False)
        row_starts = np.searchsorted(marked, np.arange(mask.shape[0] + 1) * mask.shape[1])
        ones = np.ones(len(marked), np.float32)
        marks = sparse.csr_array((ones, marked % mask.shape[1], row_starts), mask.shape)
        return np.minimum((rows @ marks @ columns.T).toarray(), 1)

    def plane(self, values: np.ndarray, extent: Box | None = None) -> np.ndarray:
        """Move a (h, w) map, whose edges lie on `extent` in source pixels, into this frame as float32.

        It is averaged by area when shrunk and interpolated when enlarged, and is zero beyond its edges.
        """
        rows, columns = self._weights(values.shape, extent, interpolate=True)
        return rows @ np.ascontiguousarray((columns @ values.T.astype(np.float32, order="C")).T)

    def radii(self) -> np.ndarray:
        """Each frame pixel's distance from the retina's centre in retina radii, float32 (h, w)."""
        x, y = self._offsets()
        return np.sqrt(x**2 + y[:, None] ** 2)

    def retina(self, margin: float = 0.0) -> np.ndarray:
        """Read-only boolean (h, w): inside both the circle and the photograph, by at least `margin` radii."""
        return _retina(self, margin)

    def _offsets(self) -> list[np.ndarray]:
        """Of each column and of each row from the retina's centre, in retina radii."""
        starts = np.subtract(self.crop[:2], self.circle[:2])
        return [
            (((np.arange(n) + 0.5) / scale + start) / radius).astype(np.float32)
            for n, scale, start, radius in zip(self.size, self.scale, starts, self.circle.radii, strict=True)
        ]

    def _shown(self, margin: float = 0.0) -> tuple[int, int, int, int]:
        """The whole frame pixels (left, top, right, bottom) that lie on the photograph by `margin` radii."""
        inset = margin * self.circle.radii
        edges = np.array([inset, np.subtract(self.source_size, inset)])
        if self.window:
            edges = edges.clip(self.window[:2], self.window[2:])
        corners = self.from_source(edges)
        left, top = np.ceil(corners[0] - 1e-6).clip(0, self.size).astype(int).tolist()
        right, bottom = np.floor(corners[1] + 1e-6).clip(0, self.size).astype(int).tolist()
        return left, top, right, bottom

    def _weights(
        self, shape: tuple[int, ...], extent: Box | None, interpolate: bool
    ) -> tuple[sparse.csr_array, sparse.csr_array]:
        left, top, right, bottom = self.box_from_source(extent or Box(0, 0, *self.source_size))
        return (
            _axis_weights(shape[0], top, bottom, self.size[1], interpolate),
            _axis_weights(shape[1], left, right, self.size[0], interpolate),
        )


@lru_cache(maxsize=16)
def _retina(geometry: Geometry, margin: float) -> np.ndarray:
    left, top, right, bottom = geometry._shown(margin)
    x, y = geometry._offsets()
    inside = np.zeros(geometry.size[::-1], bool)
    inside[top:bottom, left:right] = x[left:right] ** 2 <= (1 - margin) ** 2 - y[top:bottom, None] ** 2
    inside.flags.writeable = False
    return inside


@lru_cache(maxsize=64)
def _axis_weights(cells: int, start: float, stop: float, pixels: int, interpolate: bool) -> sparse.csr_array:
    """The (pixels, cells) matrix that resamples `cells` values lying between `start` and `stop`."""
    span = cells / (stop - start)  # cells per pixel
    near_edge = (np.arange(pixels)[:, None] - start) * span
    if interpolate and span < 1:
        centre = near_edge + span / 2
        position = (centre - 0.5).clip(0, cells - 1)
        taps = np.floor(position) + np.arange(2)
        weights = (1 - np.abs(taps - position)) * ((centre >= 0) & (centre <= cells))
    else:
        taps = np.floor(near_edge) + np.arange(int(span) + 2)
        weights = (np.minimum(taps + 1, near_edge + span) - np.maximum(taps, near_edge)) / span
    used = (weights > 1e-7) & (taps >= 0) & (taps < cells)
    row_starts = np.r_[0, used.sum(axis=1).cumsum()]
    return sparse.csr_array(
        (weights[used].astype(np.float32), taps[used].astype(np.int32), row_starts), (pixels, cells)
    )
