"""From a file to 8-bit RGB pixels."""

import math
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps, UnidentifiedImageError

from fundus_models.errors import InputError, UnusablePhotograph
from fundus_models.storage import local_file

MAX_PIXELS = 64_000_000  # A six-field montage is 6528x6528, or 43 million.

# Pillow would hand other formats, whatever the extension, to outside programs such as Ghostscript.
FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "PPM", "GIF", "WEBP", "JPEG2000")


def decode(path: str, at_least: int | None = None) -> tuple[np.ndarray, tuple[int, int]]:
    """uint8 RGB (h, w, 3) pixels that span the photograph, upright as a viewer shows it, and its full size.

    A JPEG is decoded at 1/2, 1/4 or 1/8 scale where that leaves both sides `at_least` pixels long.
    """
    try:
        with local_file(path) as file:
            if not Path(file).stat().st_size:
                raise UnusablePhotograph("the file is empty")
            if is_dicom(file):
                return _decode_dicom(file)
            with Image.open(file, formats=FORMATS) as image:
                refuse_huge(image.size)
                if ";16" in str(image.tile) or image.mode in {"I", "I;16", "F"}:
                    return _decode_deep(file)
                return _decode_ordinary(image, at_least)
    except InputError:
        raise
    except FileNotFoundError as error:
        raise UnusablePhotograph("the file is missing") from error
    except UnidentifiedImageError as error:
        raise UnusablePhotograph("the file is not a photograph in a known format") from error
    except Image.DecompressionBombError as error:
        raise UnusablePhotograph(f"too large: over the limit of {MAX_PIXELS:,} pixels") from error
    except Exception as error:  # Decoders meet a damaged file with almost any kind of exception.
        raise UnusablePhotograph(f"cannot be decoded: {error}") from error


def is_dicom(path: str) -> bool:
    with Path(path).open("rb") as file:
        return file.read(132)[128:] == b"DICM"


def refuse_huge(size: tuple[int, int]) -> None:
    if math.prod(size) > MAX_PIXELS:
        raise UnusablePhotograph(f"too large: {size[0]}x{size[1]} is over the limit of {MAX_PIXELS:,} pixels")


def _decode_ordinary(file: ImageFile.ImageFile, at_least: int | None) -> tuple[np.ndarray, tuple[int, int]]:
    image: Image.Image = file
    size = image.size
    reduced = image.draft("RGB", (at_least, at_least)) if at_least else None
    file.decodermaxblock = 2**24  # libjpeg is a tenth faster when it has the whole file
    image.load()
    if reduced and reduced[1][2:] != image.size:  # The last row or column reaches past the photograph.
        image = image.resize(image.size, Image.Resampling.BICUBIC, reduced[1])
    if image.getexif().get(ExifTags.Base.Orientation) in {5, 6, 7, 8}:
        size = size[::-1]
    ImageOps.exif_transpose(image, in_place=True)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "black"), image.convert("RGBA"))
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB")), size


def _decode_deep(path: str) -> tuple[np.ndarray, tuple[int, int]]:
    """Pillow keeps only the high byte of 16-bit colour, which turns 12-bit data black."""
    values = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR)
    if values is None:
        raise UnusablePhotograph("cannot be decoded: the file is damaged or cut short")
    return _eight_bit(values[..., ::-1] if values.ndim == 3 else values)


def _decode_dicom(path: str) -> tuple[np.ndarray, tuple[int, int]]:
    try:
        import pydicom
    except ImportError as error:
        raise UnusablePhotograph("DICOM needs `pip install 'fundus-audit[dicom]'`") from error

    # No other tag is parsed, so none can reach a message.
    needed = ["Rows", "Columns", "NumberOfFrames", "PhotometricInterpretation", "BitsStored"]
    header = pydicom.dcmread(path, stop_before_pixels=True, specific_tags=list(needed))
    if "Rows" not in header or int(header.get("NumberOfFrames") or 1) > 1:
        raise UnusablePhotograph("the DICOM file is not a single photograph")
    refuse_huge((header.Columns, header.Rows))
    values = pydicom.pixels.pixel_array(path)  # This converts YBR to RGB.
    if header.PhotometricInterpretation == "PALETTE COLOR":
        return _eight_bit(pydicom.pixels.apply_color_lut(values, pydicom.dcmread(path)))
    if header.PhotometricInterpretation == "MONOCHROME1":
        values = 2**header.BitsStored - 1 - values
    return _eight_bit(values)


def _eight_bit(values: np.ndarray) -> tuple[np.ndarray, tuple[int, int]]:
    """Scale by the fewest bits that hold the values: cameras put 10 to 14 bits in 16-bit files."""
    if values.dtype != np.uint8:
        peak = float(values.max())
        full = next((2**bits - 1 for bits in (8, 10, 12, 14, 16) if peak < 2**bits), peak)
        scale = 255 if values.dtype.kind == "f" and peak <= 1 else 255 / full
        values = cv2.convertScaleAbs(np.maximum(values, 0), alpha=scale)
    pixels = np.dstack([values] * 3) if values.ndim == 2 else np.ascontiguousarray(values[..., :3])
    return pixels, (pixels.shape[1], pixels.shape[0])
