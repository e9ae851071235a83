"""Kaggle's EyePACS set, and EyeQ's quality labels for it."""

from pathlib import Path

from fundus_audit.datasets.files import find, find_all, photographs_in, require
from fundus_audit.datasets.labels import attach_label_file, attach_labels
from fundus_audit.datasets.record import Dataset
from fundus_audit.datasets.selection import DataSettings
from fundus_audit.datasets.tables import read_table

_LABELS = {"train": ("trainlabels*.csv",), "test": ("*solution*.csv", "testlabels*.csv")}


def read_eyepacs(root: Path, settings: DataSettings) -> Dataset:
    """EyeQ's quality labels are attached too, where its tables are in the folder."""
    require(root, *_LABELS)
    dataset = Dataset()
    for split, names in _LABELS.items():
        if folder := _folder(root, split):
            found = photographs_in(folder, "eyepacs", split)
            if quality := find(root, f"label_eyeq_{split}.csv"):
                attach_labels(found, read_table(quality, {"image": (), "quality": ()}))
            attach_label_file(found, root, settings, *names)
            dataset.extend(found)
    return dataset


def read_eyeq(root: Path, settings: DataSettings) -> Dataset:
    """The EyePACS photographs that EyeQ labels, with its grades."""
    require(root, "label_eyeq_*.csv")
    dataset = Dataset()
    for split in _LABELS:
        if folder := _folder(root, split):
            found = photographs_in(folder, "eyepacs", split)
            attach_label_file(found, root, settings, f"label_eyeq_{split}.csv")
            dataset.extend(found)
    labelled = [record for record in dataset.records if "quality" in record.labels]
    if left_out := len(dataset.records) - len(labelled):
        dataset.notes.append(f"Left out {left_out:,} photographs that are not part of EyeQ.")
    dataset.records = labelled
    return dataset


def _folder(root: Path, split: str) -> Path | None:
    """Other datasets under `root` may have a folder of this name too."""
    return next((each for each in find_all(root, split) if find(each, "*_left.*", "*_right.*")), None)
