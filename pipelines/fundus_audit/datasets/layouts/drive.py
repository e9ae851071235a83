"""DRIVE: vessel masks by a first observer and, in the test split, a second."""

from pathlib import Path

from fundus_audit.datasets.annotations import attach_mask_files
from fundus_audit.datasets.files import find, photographs_in, pictures, require
from fundus_audit.datasets.record import Dataset
from fundus_audit.datasets.selection import DataSettings
from fundus_models.errors import InputError

_PHOTOGRAPHS = {"train": "[0-9][0-9]_training.*", "test": "[0-9][0-9]_test.*"}


def read_drive(root: Path, settings: DataSettings) -> Dataset:
    """Either split may come alone, in a folder of any name."""
    if (observer := settings.annotator or 1) > 2:
        raise InputError("DRIVE has two observers. Give --annotator 1 or 2.")
    require(root, *_PHOTOGRAPHS.values())
    dataset = Dataset()
    for split, pattern in _PHOTOGRAPHS.items():
        if first := find(root, pattern):
            found, word = photographs_in(first.parent, "drive", split), first.stem[3:].lower()
            part = root if first.parent == root else first.parent.parent
            files = pictures(find(part, f"{observer}??_manual"))
            attach_mask_files(
                found, "vessels", {f"{name.partition('_')[0]}_{word}": files[name] for name in files}
            )
            dataset.extend(found)
    return dataset
