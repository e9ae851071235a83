"""From a file's stored values to 8 bits.

Cameras put 10 to 14 bits in 16-bit files without saying so. One photograph cannot tell that from a dim
exposure, so such files are scaled by the depth of their whole cohort.
"""

from typing import Literal, NamedTuple

import cv2
import numpy as np
from PIL import ExifTags, Image

from fundus_models.errors import UnusablePhotograph

FULL_DEPTH = 16
_DEPTHS = (8, 10, 12, 14, FULL_DEPTH)
_STRAY = 0.001  # the share of values that may be hot pixels
_MOST_SPARE_BITS = 3  # With more unused, a photograph has under 16 of the 256 levels.


class StoredPixels(NamedTuple):
    values: np.ndarray
    """(h, w) or (h, w, channels) of any numeric type: grey or RGB, and then any alpha."""
    white: float | None = None
    """The value of full brightness, if the file states it."""
    colours: Literal["plain", "inverted", "CMYK"] = "plain"
    orientation: int = 1
    """As in EXIF."""


def bits_needed(stored: StoredPixels) -> int | None:
    """The fewest of the usual depths that hold the values. None where the file itself settles the scale."""
    if stored.white:
        return None
    step = 1 + min(stored.values.shape[:2]) // 300
    sample = np.atleast_3d(stored.values[::step, ::step])
    sample = np.sort(sample[..., : 3 if sample.shape[2] > 2 else 1], axis=None)
    stray = int(_STRAY * len(sample))
    low, peak = float(sample[stray]), float(sample[-1 - stray])
    if not np.isfinite(sample).all() or low < -0.05 * peak or peak >= 2**FULL_DEPTH:
        raise UnusablePhotograph(f"its values, from {sample[0]:g} to {sample[-1]:g}, are not brightnesses")
    if sample.dtype.kind == "f":
        if peak < 2:
            return None
    elif len(gaps := np.diff(np.unique(sample))) >= 16:
        # Levels that lie far apart were stretched from 8 bits or more, however dim the photograph is.
        peak = max(peak, 255 * float(gaps.min()))
    return next((bits for bits in _DEPTHS if peak < 2**bits), FULL_DEPTH)


def eight_bit(stored: StoredPixels, bits: int | None) -> Image.Image:
    """`bits` is the cohort's depth. Without it, the photograph is a cohort of one."""
    values = stored.values
    if values.dtype not in (np.uint8, np.uint16):
        values = np.maximum(values, 0, dtype=np.float32)
    levels = cv2.convertScaleAbs(values, alpha=255 / _white(stored, bits))
    if stored.colours == "inverted":
        levels = 255 - levels
    if stored.colours == "CMYK":
        image = Image.frombytes("CMYK", levels.shape[1::-1], levels.tobytes())
    else:
        image = Image.fromarray(levels)
    image.getexif()[ExifTags.Base.Orientation] = stored.orientation
    return image


def _white(stored: StoredPixels, bits: int | None) -> float:
    if (needed := bits_needed(stored)) is None:
        return stored.white or 1
    if bits and not bits - _MOST_SPARE_BITS <= needed <= bits:
        raise UnusablePhotograph(
            f"its values take {needed} bits, and this cohort is read as {bits}-bit. "
            "Convert it to 8 bits, or run it with others of its own depth"
        )
    return 2 ** (bits or needed) - 1
