"""Kaggle's EyePACS set: train/ and test/, trainLabels.csv and the solution file."""

from pathlib import Path

from fundus_audit.datasets.files import find, photographs_in, require
from fundus_audit.datasets.labels import attach_labels, read_labels
from fundus_audit.datasets.record import Dataset

_LABELS = {"train": ("trainlabels*.csv",), "test": ("*solution*.csv", "testlabels*.csv")}


def read_eyepacs(root: Path) -> Dataset:
    """EyeQ's quality labels are attached where its tables are in the folder."""
    require(root, *_LABELS)
    dataset = Dataset()
    for split, names in _LABELS.items():
        if folder := find(root, split):
            found = photographs_in(folder, "eyepacs", split)
            if quality := find(root, f"label_eyeq_{split}.csv"):
                attach_labels(found, read_labels(quality))
            if labels := find(root, *names):
                attach_labels(found, read_labels(labels))
            dataset.extend(found)
    return dataset
