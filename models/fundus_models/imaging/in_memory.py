"""Write an array or a PIL image as a file, so that it is read in the same way as any other photograph."""

import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image, ImageOps

from fundus_models.errors import InputError
from fundus_models.imaging.decode import FORMATS, upright_rgb


def write_picture(picture: np.ndarray | Image.Image, path: Path) -> None:
    """Nothing is lost or scaled. The file's format need not be that of its suffix."""
    if not isinstance(picture, Image.Image):
        _write_array(np.asarray(picture), path)
    elif source := _unchanged_source(picture):
        shutil.copyfile(source, path)  # Pillow has dropped the low byte of any 16-bit colour.
    elif picture.mode.startswith(("I", "F")):
        _write_array(np.asarray(ImageOps.exif_transpose(picture)), path)
    else:
        _write_array(upright_rgb(ImageOps.exif_transpose(picture)), path)


def _unchanged_source(picture: Image.Image) -> str | None:
    """The file that it was opened from, if that still gives the very same image."""
    source = getattr(picture, "filename", "")
    with suppress(OSError), Image.open(source, formats=FORMATS) as original:
        return source if original == picture else None
    return None


def _write_array(values: np.ndarray, path: Path) -> None:
    channels = values.shape[2] if values.ndim == 3 else 1
    if values.ndim not in (2, 3) or channels > 4 or values.dtype.kind not in "uif" or not values.size:
        raise InputError(
            "A photograph must be numbers of shape (height, width, 3), or grey or RGBA, "
            f"not {values.dtype} {values.shape}."
        )
    tifffile.imwrite(
        path,
        values[..., 0] if values.shape[2:] == (1,) else values,
        photometric="rgb" if channels > 2 else "minisblack",
        planarconfig="contig" if channels > 1 else None,
        extrasamples=["unassalpha"] if channels in (2, 4) else None,
    )
