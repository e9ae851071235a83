"""Decode a mask file, in any colour, palette or bit depth, to one brightness per pixel."""

import zlib
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, TiffImagePlugin
from PIL.ExifTags import Base as Tag

from fundus_models.errors import UnusablePhotograph
from fundus_models.imaging.decode import FORMATS, refuse_huge
from fundus_models.storage import local_file

_UNCOMPRESSED, _DEFLATE = 1, 8


def mask_values(path: str) -> np.ndarray:
    """(h, w) in the file's own depth, where 0 is black or transparent."""
    try:
        with local_file(path) as file, Image.open(file, formats=FORMATS) as image:
            refuse_huge(image.size)
            if image.mode in {"RGB", "RGBA", "LA", "CMYK"}:
                red, green, blue, alpha = cv2.split(
                    np.asarray(image if image.mode == "RGBA" else image.convert("RGBA"))
                )
                return cv2.min(cv2.max(cv2.max(red, green), blue), alpha)
            values = _tiff_strips(image, file)
            if values is None:
                values = np.asarray(image)
            # A two-colour palette on black needs no look-up, which would decode a TIFF again.
            if image.mode == "P" and (values.max() > 1 or _starts_bright(image)):
                palette = np.reshape(image.getpalette() or [], (-1, 3)).max(axis=1)
                return np.pad(palette, (0, 256 - len(palette))).astype(np.uint8)[values]
            return values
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
