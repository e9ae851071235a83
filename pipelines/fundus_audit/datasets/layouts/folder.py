"""A plain folder: every photograph under it."""

import os
from dataclasses import replace
from pathlib import Path

from fundus_audit.datasets.annotations import region_name
from fundus_audit.datasets.files import entries, photographs_in
from fundus_audit.datasets.labels import (
    split_name,
)
from fundus_audit.datasets.record import Dataset
from fundus_audit.datasets.selection import DataSettings

_SPLITS = ("train", "validation", "test")


def read_folder(root: Path, settings: DataSettings) -> Dataset:
    """A folder named for a split gives its photographs that split. Masks are not photographs."""
    skip = [entry.path for entry in entries(root) if entry.name.lower() == "masks"]
    if masks := settings.masks:
        skip += [entry.path for entry in entries(masks) if masks != root or region_name(entry.name)]
    dataset = photographs_in(root, skip=frozenset(map(os.path.realpath, skip)))
    for position, record in enumerate(dataset.records):
        if named := [name for name in map(split_name, record.image_id.split("/")[:-1]) if name in _SPLITS]:
            dataset.records[position] = replace(record, split=named[0])
    return dataset


def annotations_beside(root: Path) -> dict[str, Path]:
    """What `labels` and `masks` are when the user names none: labels.csv and masks/ in the folder."""
    found: dict[str, Path] = {}
    for entry in entries(root):
        if entry.name.lower() in {"labels.csv", "labels.tsv", "labels.xlsx"}:
            found.setdefault("labels", Path(entry))
        elif entry.name.lower() == "masks" and entry.is_dir():
            found["masks"] = Path(entry)
    return found
