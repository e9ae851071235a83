"""Decode a mask file, in any colour, palette or bit depth."""

import zlib
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image, TiffImagePlugin
from PIL.ExifTags import Base as Tag

from fundus_models.errors import UnusablePhotograph
from fundus_models.imaging.decode import FORMATS, refuse_huge
from fundus_models.storage import local_file

_UNCOMPRESSED, _DEFLATE = 1, 8


class MaskPixels(NamedTuple):
    levels: np.ndarray
    """Brightness (h, w) in the file's own depth, where 0 is black or transparent."""
    lossy: bool = False
    indices: np.ndarray | None = None
    """(h, w), for a file whose palette has more than two colours in use."""
    colours: np.ndarray | None = None
    """uint8 (h, w, 3), for a file that has any but grey."""

    def values(self) -> np.ndarray:
        """(h, w), as --mask-values names them: palette indices, colours as 0xRRGGBB, or grey levels."""
        if self.indices is not None:
            return self.indices
        if self.colours is None:
            return self.levels
        return np.where(self.levels > 0, self.colours @ np.array([2**16, 2**8, 1], np.int32), 0)


def read_mask_pixels(path: str) -> MaskPixels:
    try:
        with local_file(path) as file, Image.open(file, formats=FORMATS) as image:
            refuse_huge(image.size)
            lossy = image.format in {"JPEG", "MPO"} or image.info.get("compression") == "jpeg"
            if image.mode in {"RGB", "RGBA", "LA", "CMYK"}:
                pixels = np.asarray(image if image.mode == "RGBA" else image.convert("RGBA"))
                red, green, blue, alpha = cv2.split(pixels)
                grey = np.array_equal(red, green) and np.array_equal(red, blue)
                levels = cv2.min(cv2.max(cv2.max(red, green), blue), alpha)
                return MaskPixels(levels, lossy, colours=None if grey else pixels[..., :3])
            values = _tiff_strips(image, file)
            if values is None:
                values = np.asarray(image)
            # A two-colour palette on black needs no look-up, which would decode a TIFF again.
            if image.mode == "P" and (values.max() > 1 or _starts_bright(image)):
                palette = np.reshape(image.getpalette() or [], (-1, 3)).astype(np.uint8)
                palette = np.pad(palette, ((0, 256 - len(palette)), (0, 0)))
                return MaskPixels(palette.max(axis=1)[values], lossy, values, palette[values])
            return MaskPixels(values.astype(np.uint8) if values.dtype == bool else values, lossy)
    except (OSError, ValueError, SyntaxError, zlib.error, Image.DecompressionBombError) as error:
        raise UnusablePhotograph(f"mask {Path(path).name} cannot be read: {error}") from error


def _starts_bright(image: Image.Image) -> bool:
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        colours = image.tag_v2[Tag.ColorMap]
        return any(colours[:: len(colours) // 3])
    return any((image.getpalette() or [])[:3])


def _tiff_strips(image: Image.Image, path: str) -> np.ndarray | None:
    """Read a plain 8-bit TIFF, such as IDRiD's, several times faster by skipping its blank strips."""
    if not isinstance(image, TiffImagePlugin.TiffImageFile) or image.mode not in {"L", "P"}:
        return None
    tags = image.tag_v2
    if (
        tags.get(Tag.Compression) not in {_UNCOMPRESSED, _DEFLATE}
        or tags.get(Tag.BitsPerSample) != (8,)
        or tags.get(Tag.PhotometricInterpretation) not in {1, 3}  # 0 is black, or a palette
        or any(tags.get(tag, 1) != 1 for tag in (Tag.Predictor, Tag.Orientation, Tag.FillOrder))
        or Tag.StripByteCounts not in tags
    ):
        return None
    values = np.zeros(image.size[::-1], np.uint8)
    rows, blank = tags.get(Tag.RowsPerStrip, image.height), None
    strips = zip(range(0, image.height, rows), tags[Tag.StripOffsets], tags[Tag.StripByteCounts], strict=True)
    with Path(path).open("rb") as file:
        for top, offset, length in strips:
            file.seek(offset)
            if (stored := file.read(length)) == blank:
                continue
            target = values[top : top + rows].reshape(-1)
            deflated = tags[Tag.Compression] == _DEFLATE
            raw = zlib.decompressobj().decompress(stored, target.size) if deflated else stored
            if (strip := np.frombuffer(raw, np.uint8, target.size)).max():
                target[:] = strip
            else:
                blank = stored
    return values
