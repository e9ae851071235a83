"""DRIVE: vessel masks by a first observer and, in the test split, a second."""

from pathlib import Path

from fundus_audit.datasets.annotations import attach_mask_files
from fundus_audit.datasets.files import find, photographs_in, pictures, require
from fundus_audit.datasets.record import Dataset
from fundus_audit.datasets.selection import DataSettings
from fundus_models.errors import InputError


def read_drive(root: Path, settings: DataSettings) -> Dataset:
    if (observer := settings.annotator or 1) > 2:
        raise InputError("DRIVE has two observers. Give --annotator 1 or 2.")
    require(root, "training", "test")
    dataset = Dataset()
    for split, word in {"train": "training", "test": "test"}.items():
        if folder := find(root, word):
            found = photographs_in(require(folder, "images"), "drive", split)
            files = pictures(find(folder, f"{observer}??_manual"))
            attach_mask_files(
                found, "vessels", {f"{name.partition('_')[0]}_{word}": files[name] for name in files}
            )
            dataset.extend(found)
    return dataset
