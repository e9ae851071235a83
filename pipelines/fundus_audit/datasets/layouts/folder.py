"""A plain folder: every photograph under it."""

import os
from dataclasses import replace
from pathlib import Path

from fundus_audit.datasets.files import entries, photographs_in
from fundus_audit.datasets.labels import split_name
from fundus_audit.datasets.record import Dataset

SPLITS = ("train", "validation", "test")


def read_folder(root: Path, masks: Path | None = None) -> Dataset:
    """A folder named for a split gives its photographs that split. Masks are not photographs."""
    skip = [entry.path for entry in entries(root) if entry.name.lower() == "masks"]
    if masks:
        skip += [entry.path for entry in entries(masks)] if masks.samefile(root) else [str(masks)]
    dataset = photographs_in(root, skip=frozenset(map(os.path.realpath, skip)))
    for position, record in enumerate(dataset.records):
        if named := [name for name in map(split_name, record.image_id.split("/")[:-1]) if name in SPLITS]:
            dataset.records[position] = replace(record, split=named[0])
    return dataset
