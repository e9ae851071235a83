"""Messidor-2: its own table, which pairs the eyes, and the adjudicated grades that are published apart."""

from pathlib import Path

from fundus_audit.datasets.files import find, find_all, find_beside, photographs_in
from fundus_audit.datasets.labels import attach_label_table
from fundus_audit.datasets.record import Dataset
from fundus_audit.datasets.selection import DataSettings

_PAIRS = "messidor-2.csv"


def read_messidor(root: Path, settings: DataSettings) -> Dataset:
    """A copy's table of grades may have any name, even that of the pairs."""
    pairs = find(root, _PAIRS)
    grades = find(root, "messidor*data*.csv")
    beside = pairs or grades
    folder = find_beside(beside, root, "images") if beside else find(root, "images")
    dataset = photographs_in(folder or root, "messidor-2")
    if not dataset.records:
        return dataset
    if pairs:
        attach_label_table(dataset, pairs, DataSettings(grade_scale="icdr"))
    if not (grades or settings.labels or any(record.grade is not None for record in dataset.records)):
        grades = next(
            (path for path in find_all(pairs.parent if pairs else root, "*.csv") if path != pairs), None
        )
        if not grades:
            dataset.notes.append(
                f"No table such as messidor_data.csv is under {root}, so grades are missing."
            )
    if grades:
        attach_label_table(dataset, grades, DataSettings(grade_scale="icdr"))
    return dataset
