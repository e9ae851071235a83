"""Messidor-2 with its adjudicated grades, under the official headers or a common copy's."""

from pathlib import Path

from fundus_audit.datasets.files import find, photographs_in
from fundus_audit.datasets.labels import attach_label_file
from fundus_audit.datasets.record import Dataset
from fundus_audit.datasets.selection import DataSettings


def read_messidor(root: Path, settings: DataSettings) -> Dataset:
    dataset = photographs_in(find(root, "images") or root, "messidor-2")
    attach_label_file(dataset, root, settings, "messidor*data*.csv", "*.csv")
    return dataset
