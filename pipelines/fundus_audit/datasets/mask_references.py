"""The kinds of mask reference. Each reads as boolean (h, w) spanning the whole photograph."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import cv2
import numpy as np

from fundus_audit.datasets.mask_files import read_mask_pixels
from fundus_audit.datasets.mask_kinds import (
    distinct_values,
    kind_of_mask,
    painted,
    several_values,
    spell_values,
)
from fundus_audit.datasets.record import MaskReference
from fundus_audit.datasets.selection import OTHER_VALUES
from fundus_models.errors import UnusablePhotograph
from fundus_models.imaging.geometry import Circle

Polygon = tuple[tuple[float, float], ...]


@dataclass(frozen=True, slots=True)
class Absent:
    """The annotator looked and found none."""

    def read(self, source_size: tuple[int, int], circle: Circle) -> np.ndarray:
        return np.zeros((1, 1), bool)


@dataclass(frozen=True, slots=True)
class MaskFile:
    """A picture whose bright pixels are the region, in any colour, palette or bit depth.

    `level` is the least value that counts. By default it follows from the picture's values.
    If `inverted`, the region is what lies below `level`.
    """

    path: str
    level: int | None = None
    inverted: bool = False
    known: Literal["paint", "numbered"] | None = field(default=None, repr=False)
    """What several values mean in its dataset, where one file alone might not show."""

    def read(self, source_size: tuple[int, int], circle: Circle) -> np.ndarray:
        return _checked(self.marked(), self.path, source_size)

    def marked(self) -> np.ndarray:
        """The mask, unchecked against its photograph."""
        pixels = read_mask_pixels(self.path)
        if self.level is not None:
            return pixels.levels < self.level if self.inverted else pixels.levels >= self.level
        if self.known == "paint":
            return painted(pixels)
        kind = kind_of_mask(pixels)
        if kind == "numbered" or (kind == "few numbered" and self.known):
            return pixels.levels > 0
        if kind != "paint":
            raise UnusablePhotograph(f"mask {_short_name(self.path)} {several_values(pixels)}")
        return painted(pixels)


@dataclass(frozen=True, slots=True)
class MaskValues:
    """The pixels of a picture that have one of the `wanted` values. Any value not `listed` is a fault.

    OTHER_VALUES in either stands for every value but 0 that is not listed.
    """

    path: str
    wanted: tuple[int, ...]
    listed: tuple[int, ...]

    def read(self, source_size: tuple[int, int], circle: Circle) -> np.ndarray:
        return _checked(self.marked(), self.path, source_size)

    def marked(self) -> np.ndarray:
        pixels = read_mask_pixels(self.path)
        values = pixels.values()
        others = sorted(set(distinct_values(values)) - {*self.listed})
        if others and OTHER_VALUES not in self.listed:
            raise UnusablePhotograph(
                f"mask {_short_name(self.path)} has {spell_values(others, pixels)}, which --mask-values omits"
            )
        return np.isin(values, [*self.wanted, *(others if OTHER_VALUES in self.wanted else ())])


@dataclass(frozen=True, slots=True)
class Points:
    """A disc of `radius`, in retina radii, around each (x, y) point in source pixels.

    `size` is that of the photograph they were marked on, where copies of it may have been resized.
    """

    points: tuple[tuple[float, float], ...]
    radius: float
    size: tuple[int, int] | None = None

    def read(self, source_size: tuple[int, int], circle: Circle) -> np.ndarray:
        width, height = self.size or source_size
        circle = circle.scaled(np.divide((width, height), source_size))
        across, down = np.maximum(1, self.radius * circle.radii)
        if np.hypot(*(np.subtract(self.points, circle[:2]) / circle.radii).T).min() > 1 + self.radius:
            raise UnusablePhotograph("no point is on the retina: are x and y swapped, or at another scale?")
        mask = np.zeros((height, width), bool)
        for x, y in self.points:
            if not (0 <= x <= width and 0 <= y <= height):
                raise UnusablePhotograph(
                    f"point ({x:g}, {y:g}) is outside the {width}x{height} photograph: "
                    "are x and y swapped, or at another scale?"
                )
            near = np.s_[
                max(0, int(y - down)) : min(height, int(y + down) + 1),
                max(0, int(x - across)) : min(width, int(x + across) + 1),
            ]
            rows, columns = np.ogrid[near]
            mask[near] |= ((columns + 0.5 - x) / across) ** 2 <= 1 - ((rows + 0.5 - y) / down) ** 2
        return mask


@dataclass(frozen=True, slots=True)
class Consensus:
    """Where at least `needed` annotators agree. Each has drawn polygons of (x, y) source pixels."""

    annotators: tuple[tuple[Polygon, ...], ...]
    needed: int

    def read(self, source_size: tuple[int, int], circle: Circle) -> np.ndarray:
        votes = np.zeros(source_size[::-1], np.uint8)
        for polygons in self.annotators:
            drawn = np.zeros_like(votes)
            for polygon in polygons:  # One at a time, or their overlaps would be holes.
                cv2.fillPoly(drawn, [np.round(np.multiply(polygon, 16) - 8).astype(np.int32)], 1, shift=4)
            votes += drawn
        return votes >= self.needed


def file_or_absent(path: str | None, level: int | None = None) -> MaskReference:
    """For public datasets in which no file means no lesion."""
    return MaskFile(path, level, known="paint") if path else Absent()


def _checked(mask: np.ndarray, path: str, source_size: tuple[int, int]) -> np.ndarray:
    (height, width), (source_width, source_height) = mask.shape, source_size
    if abs(width * source_height / source_width - height) > max(1, 0.01 * height) and mask.any():
        raise UnusablePhotograph(
            f"mask {_short_name(path)} is {width}x{height}, another shape than the photograph's "
            f"{source_width}x{source_height}: it was drawn on a different crop"
        )
    if np.count_nonzero(mask) > mask.size / 2:
        raise UnusablePhotograph(f"mask {_short_name(path)} covers most of the frame: is it inverted?")
    return mask


def _short_name(path: str) -> str:
    return "/".join(Path(path).parts[-2:])
