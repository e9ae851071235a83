"""DDR: its grading and lesion segmentation parts."""

from pathlib import Path

from fundus_audit.datasets.annotations import attach_mask_files
from fundus_audit.datasets.files import find, photographs_in, pictures, require
from fundus_audit.datasets.labels import attach_labels
from fundus_audit.datasets.record import Dataset
from fundus_audit.datasets.selection import DataSettings
from fundus_audit.datasets.tables import read_list

_SPLITS = {"train": "train", "validation": "valid", "test": "test"}


def read_grading(root: Path, settings: DataSettings) -> Dataset:
    part, dataset = require(root, "dr_grading"), Dataset()
    for split, word in _SPLITS.items():
        if folder := find(part, word):
            found = photographs_in(folder, "ddr-grading", split)
            rows = read_list(require(part, f"{word}.txt"), ("image", "grade"))
            found.say(f"Read {word}.txt: grades from its second column.")
            attach_labels(
                found, [row.having(grade="ungradable") if row["grade"] == "5" else row for row in rows]
            )
            dataset.extend(found)
    return dataset


def read_segmentation(root: Path, settings: DataSettings) -> Dataset:
    part, dataset = require(root, "lesion_segmentation"), Dataset()
    for split, word in _SPLITS.items():
        if folder := find(part, word):
            found = photographs_in(require(folder, "image"), "ddr-segmentation", split)
            labels = require(folder, "label", "segmentation?label")
            for lesion in ("MA", "HE", "EX", "SE"):
                attach_mask_files(found, lesion, pictures(find(labels, lesion.lower())))
            dataset.extend(found)
    return dataset
