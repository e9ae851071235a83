"""A plain folder: every photograph under it."""

import os
from dataclasses import replace
from pathlib import Path

from fundus_audit.datasets.annotations import region_name
from fundus_audit.datasets.files import entries, is_folder, photographs_in, split_suffix
from fundus_audit.datasets.labels import SPLITS, split_name
from fundus_audit.datasets.mask_folders import cut_off_region
from fundus_audit.datasets.record import Dataset
from fundus_audit.datasets.selection import DataSettings
from fundus_audit.datasets.sheets import TABLE_SUFFIXES
from fundus_models.errors import InputError


def read_folder(root: Path, settings: DataSettings) -> Dataset:
    """A folder named for a split gives its photographs that split. Masks are not photographs."""
    skip = [entry.path for entry in entries(root) if entry.name.lower() == "masks"]
    if masks := settings.masks:
        inside = [entry.path for entry in entries(masks) if masks != root or region_name(entry.name)]
        skip += [str(masks), *inside]
    dataset = photographs_in(root, skip={os.path.realpath(path) for path in skip})
    if masks and root.is_relative_to(masks):
        names = {split_suffix(record.path)[0] for record in dataset.records}
        dataset.records = [
            record
            for record in dataset.records
            if cut_off_region(split_suffix(record.path)[0])[0] not in names
        ]
    for position, record in enumerate(dataset.records):
        if named := [name for name in map(split_name, record.image_id.split("/")[:-1]) if name in SPLITS]:
            dataset.records[position] = replace(record, split=named[0])
    return dataset


def annotations_beside(root: Path, given: DataSettings) -> dict[str, Path]:
    """What `labels` and `masks` are where the user names none: labels.csv and masks/ in the folder."""
    found: dict[str, Path] = {}
    for entry in entries(root):
        name, dot, suffix = entry.name.lower().partition(".")
        if name == "labels" and dot + suffix in TABLE_SUFFIXES and not given.labels:
            if other := found.get("labels"):
                raise InputError(f"{root} has both {other.name} and {entry.name}. Name one with --labels.")
            found["labels"] = Path(entry)
        elif entry.name.lower() == "masks" and is_folder(entry) and not given.masks:
            found["masks"] = Path(entry)
    return found
