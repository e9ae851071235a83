"""Find and read heatmaps that were made elsewhere."""

from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from PIL import Image

from fundus_audit.datasets.files import walk
from fundus_audit.datasets.names import NameIndex
from fundus_audit.datasets.record import Dataset
from fundus_models.errors import InputError, UnusablePhotograph
from fundus_models.imaging.decode import FORMATS, refuse_huge
from fundus_models.imaging.photograph import Photograph
from fundus_models.imaging.placed import PlacedMap
from fundus_models.storage import local_file

Span = Literal["photograph", "retina"]


def find_heatmaps(dataset: Dataset, folder: Path, split: str | None) -> dict[str, str]:
    """Each photograph's .npy or .png file by image id. Files with no photograph go into the notes."""
    index, strangers = NameIndex(dataset.records, split), []
    files: dict[str, str] = {}
    for entry in walk(folder):
        name = Path(entry).relative_to(folder)
        if name.suffix.lower() not in (".npy", ".png"):
            continue
        if (position := index.find(name.with_suffix("").as_posix(), entry.path)) is None:
            strangers.append(str(name))
        elif (image_id := dataset.records[position].image_id) in files:
            raise InputError(f"{files[image_id]} and {entry.path} are maps of one photograph. Remove one.")
        else:
            files[image_id] = entry.path
    if not files:
        raise InputError(f"No map under {folder} matches a photograph. Save each as NAME.npy or NAME.png.")
    dataset.note("Heatmaps whose photograph is not in the run", strangers)
    return files


def read_heatmap(path: str | None) -> np.ndarray:
    """float32 (h, w). Colour channels of an array are summed; a picture must be grey."""
    if path is None:
        raise UnusablePhotograph("it has no heatmap")
    try:
        with local_file(path) as file:
            values = np.load(file, mmap_mode="r").squeeze() if path.lower().endswith(".npy") else _grey(file)
            if values.ndim == 3 and 3 in (values.shape[0], values.shape[2]):
                values = values.sum(axis=2 if values.shape[2] == 3 else 0)
            if values.ndim != 2:
                raise ValueError(f"its shape is {values.shape}, not (height, width)")
            refuse_huge(values.shape[::-1])
            values = np.array(values, np.float32)
    except (OSError, ValueError, EOFError, Image.DecompressionBombError) as error:
        raise UnusablePhotograph(f"heatmap {Path(path).name} cannot be used: {error}") from error
    if not np.isfinite(values).all():
        raise UnusablePhotograph(f"heatmap {Path(path).name} holds NaN or infinity")
    return values


def _grey(path: str) -> np.ndarray:
    with Image.open(path, formats=FORMATS) as image:
        refuse_huge(image.size)
        if image.mode not in {"P", "LA", "RGB", "RGBA"}:
            return np.asarray(image)
        colours = np.asarray(image.convert("RGB"))
    if np.ptp(colours, axis=2).max() > 2:
        raise ValueError("it is in colour, and a colour scale cannot be undone. Save the raw values")
    return colours[..., 1]


class ImportedMaps(NamedTuple):
    """The maps of `score`, which are filed under the model `name`."""

    name: str
    span: Span

    def read(self, path: str | None, photograph: Photograph) -> PlacedMap:
        extent = photograph.geometry(1, "retina" if self.span == "retina" else "none").crop
        return PlacedMap(read_heatmap(path), extent)
