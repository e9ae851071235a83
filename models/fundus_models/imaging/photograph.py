"""A decoded photograph with its retina found."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from fundus_models.errors import UnusablePhotograph
from fundus_models.imaging.geometry import Circle, Crop, Geometry
from fundus_models.imaging.retina import fit_retina


@dataclass(frozen=True)
class Photograph:
    """`pixels` is uint8 RGB (h, w, 3) and spans the whole source, often at less than `source_size`."""

    pixels: np.ndarray
    source_size: tuple[int, int]
    circle: Circle

    def geometry(self, size: int, crop: Crop = "retina") -> Geometry:
        return Geometry.square(self.source_size, self.circle, size, crop)


def load_photograph(path: str, at_least: int | None = None) -> Photograph:
    """Decode with enough detail for a frame of `at_least` pixels a side; by default at full size."""
    try:
        with Image.open(path) as image:
            source_size = image.size
            if at_least:
                image.draft("RGB", (at_least, at_least))
            pixels = np.asarray(image.convert("RGB"))
    except OSError as error:
        raise UnusablePhotograph(f"cannot be decoded: {error}") from error
    return Photograph(pixels, source_size, fit_retina(pixels, source_size))
