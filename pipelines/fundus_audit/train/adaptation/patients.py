"""Choose the photographs that adapting learns from, sets thresholds on, and is judged on."""

from collections.abc import Sequence
from typing import NamedTuple

from fundus_audit.datasets.record import ImageRecord
from fundus_audit.datasets.splits import shuffle_key, split_by_patient
from fundus_models.errors import InputError

HELD_OUT, VALIDATION = 1 / 3, 1 / 4  # of all the patients, and of the others
FEWEST_HEALTHY, FEWEST_REFERABLE = 20, 6  # patients
MOST_HEALTHY, MOST_DISEASED = 400, 200  # photographs; a short fine-tuning would not see more


class Groups(NamedTuple):
    """No patient is in two."""

    training: list[ImageRecord]
    validation: list[ImageRecord]
    held_out: list[ImageRecord]


def divide(records: Sequence[ImageRecord]) -> Groups:
    """A test split is never used, so that it stays fit for an audit."""
    reserved = {record.patient for record in records if record.split == "test"}
    graded = [record for record in records if record.grade is not None and record.patient not in reserved]
    diseased = {record.patient for record in graded if record.grade}
    healthy = {record.patient for record in graded} - diseased
    referable = {record.patient for record in graded if (record.grade or 0) >= 2}
    if len(healthy) < FEWEST_HEALTHY or len(referable) < FEWEST_REFERABLE:
        raise InputError(
            f"--adapt needs {FEWEST_HEALTHY} patients of grade 0 and {FEWEST_REFERABLE} of grade 2 or more, "
            f"outside any test split, and there are {len(healthy)} and {len(referable)}. Give grades with "
            "--labels, or leave out --adapt."
        )
    graded.sort(key=lambda record: (shuffle_key(record.patient), record.image_id))
    chosen = [record for record in graded if record.patient in healthy][:MOST_HEALTHY]
    chosen += [record for record in graded if record.patient in diseased][:MOST_DISEASED]
    rest, held_out = split_by_patient(chosen, HELD_OUT, 0)
    return Groups(*split_by_patient(rest, VALIDATION, 0), held_out)
