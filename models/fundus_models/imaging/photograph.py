"""A decoded photograph with its retina found."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib.resources import files

import cv2
import numpy as np
from PIL import Image

from fundus_models.imaging.decode import decode
from fundus_models.imaging.geometry import Circle, Crop, Geometry
from fundus_models.imaging.recognition import require_fundus
from fundus_models.imaging.retina import fit_outline

STANDARD_DETAIL = 1152  # pixels across the retina
EXAMPLE_PHOTOGRAPH = str(files("skimage") / "data" / "retina.jpg")  # a healthy eye


@dataclass(frozen=True)
class Photograph:
    """`pixels` is uint8 RGB (h, w, 3) and spans the whole source, often at less than `source_size`."""

    pixels: np.ndarray
    source_size: tuple[int, int]
    circle: Circle
    frames: dict[object, np.ndarray] = field(default_factory=dict, init=False, compare=False, repr=False)
    """Those that have been made of it, by their preprocessing."""

    @cached_property
    def picture(self) -> Image.Image:
        return Image.fromarray(self.pixels)

    @property
    def aspect(self) -> float:
        return self.circle.aspect

    def geometry(self, size: int, crop: Crop = "retina") -> Geometry:
        return Geometry.square(self.source_size, self.circle, size, crop)


def load_photograph(path: str, at_least: int | None = None, bits: int | None = None) -> Photograph:
    """Decode with enough detail for a frame of `at_least` pixels a side; by default at full size."""
    pixels, source_size = decode(path, at_least, bits)
    outline = fit_outline(pixels, source_size)
    require_fundus(pixels, source_size, outline)
    circle = outline.circle
    scale = pixels.shape[1] / source_size[0]
    across = 2 * circle.radii.min()
    if at_least and scale < 1 and across * scale < 0.9 * at_least:  # a small retina in its frame
        pixels, _ = decode(path, round(at_least * min(source_size) / across), bits)
    return Photograph(pixels, source_size, circle)


@dataclass
class PhotographFile:
    """A photograph as networks get it. How it is decoded for one never depends on what else reads it."""

    path: str
    bits: int | None = None
    """The cohort's depth, for a file that does not state its own."""
    _decoded: dict[int, Photograph] = field(default_factory=dict)

    def decoded_for(self, size: int = 0) -> Photograph:
        """For a frame of `size` pixels a side. All sizes up to STANDARD_DETAIL share one decoding."""
        size = max(size, STANDARD_DETAIL)
        if size not in self._decoded:
            self._decoded[size] = load_photograph(self.path, size, self.bits)
        return self._decoded[size]

    @cached_property
    def full_size(self) -> Photograph:
        usual = self.decoded_for()
        if usual.pixels.shape[1::-1] == usual.source_size:
            return usual
        return replace(usual, pixels=decode(self.path, bits=self.bits)[0])


@dataclass
class EditedPhotograph:
    """Stands in for a `PhotographFile`, with the one copy that every network gets."""

    photograph: Photograph
    original: Photograph

    def decoded_for(self, size: int = 0) -> Photograph:
        return self.photograph

    @cached_property
    def full_size(self) -> Photograph:
        """At the original's size and squeeze, because a user's preprocessing may count in pixels."""
        size = self.original.source_size
        circle = self.photograph.circle.scaled(np.divide(size, self.photograph.source_size))
        return Photograph(cv2.resize(self.photograph.pixels, size), size, circle)
