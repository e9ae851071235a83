"""APTOS 2019: train_images/ with train.csv, and the unlabelled test_images/."""

from pathlib import Path

from fundus_audit.datasets.files import find, photographs_in, require
from fundus_audit.datasets.labels import attach_label_file
from fundus_audit.datasets.record import Dataset
from fundus_audit.datasets.selection import DataSettings


def read_aptos(root: Path, settings: DataSettings) -> Dataset:
    dataset = photographs_in(require(root, "train_images"), "aptos", "train")
    attach_label_file(dataset, root, settings, "train.csv")
    if folder := find(root, "test_images"):
        dataset.extend(photographs_in(folder, "aptos", "test"))
    return dataset
