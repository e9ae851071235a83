"""Give every photograph its cohort's bit depth."""

from dataclasses import replace

from fundus_audit.datasets.record import Dataset
from fundus_models.imaging.cohort_depth import cohort_depth


def attach_depth(dataset: Dataset) -> None:
    """Call it before a split or a limit is taken, so that neither changes a photograph's pixels."""
    if depth := cohort_depth(record.path for record in dataset.records):
        dataset.records = [replace(record, bits=depth.bits) for record in dataset.records]
        dataset.notes.append(str(depth))
