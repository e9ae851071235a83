"""The kinds of mask reference. Each reads as boolean (h, w) spanning the whole photograph."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from fundus_audit.datasets.mask_files import mask_values
from fundus_audit.datasets.record import MaskReference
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

    `level` is the least value that counts. By default it follows from the picture's brightest value.
    If `inverted`, the region is what lies below `level`.
    """

    path: str
    level: int | None = None
    inverted: bool = False

    def read(self, source_size: tuple[int, int], circle: Circle) -> np.ndarray:
        mask, name = self.marked(), "/".join(Path(self.path).parts[-2:])
        (height, width), (source_width, source_height) = mask.shape, source_size
        if abs(width * source_height / source_width - height) > max(1, 0.01 * height) and mask.any():
            raise UnusablePhotograph(
                f"mask {name} is {width}x{height}, another shape than the photograph's "
                f"{source_width}x{source_height}: it was drawn on a different crop"
            )
        if np.count_nonzero(mask) > mask.size / 2:
            raise UnusablePhotograph(f"mask {name} covers most of the frame: is it inverted?")
        return mask

    def marked(self) -> np.ndarray:
        """The mask, unchecked against its photograph."""
        values = mask_values(self.path)
        if self.level is not None:
            return values < self.level if self.inverted else values >= self.level
        peak = values.max().item()
        if values.dtype == np.uint8 and peak <= 1:
            return values.view(bool)
        # Paint has soft or JPEG-speckled edges. Small or 16-bit values number the lesions.
        painted = values.dtype.kind == "f" or (values.dtype == np.uint8 and peak >= 64)
        return values > (values.dtype.type(peak / 2) if painted else 0)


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
    """For datasets in which no file means no lesion."""
    return MaskFile(path, level) if path else Absent()
