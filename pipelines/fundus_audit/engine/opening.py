"""What the stages of every job on photographs share: decoding, the quality filter, and the row of facts."""

from functools import partial
from typing import Any, NamedTuple, Protocol

import pyarrow as pa

from fundus_audit.engine.assignment import Assignment
from fundus_audit.engine.models import Models
from fundus_audit.engine.quality import QualityFilter
from fundus_audit.engine.requests import Answer, Request
from fundus_audit.engine.stages import Failure, Stages
from fundus_audit.engine.tables import Rows, circle_columns
from fundus_models.errors import UnusablePhotograph
from fundus_models.imaging.fingerprint import fingerprint, matches
from fundus_models.imaging.photograph import PhotographFile


class Work(Protocol):
    """The part of a job that is its own."""

    def prepare(self, assignment: Any, file: PhotographFile) -> tuple[Request, Any]:
        """What to ask of the networks, and whatever else `score` needs. Neither holds the photograph."""

    def score(self, aside: Any, answer: Answer, rows: Rows) -> None: ...


class Done(NamedTuple):
    facts: dict[str, Any]
    """Columns of images.parquet."""
    tables: dict[str, pa.Table]
    device: str


def photograph_stages(work: Work, models: Models, quality: QualityFilter = QualityFilter()) -> Stages:
    """From an `Assignment` to `Done`."""
    return Stages(partial(_prepare, work, quality), models.load, partial(_score, work))


def _prepare(work: Work, quality: QualityFilter, assignment: Assignment) -> tuple[Request | Failure, Any]:
    file = PhotographFile(assignment.record.path, assignment.record.bits)
    gradability, too_low = quality(file)
    if too_low:
        return Failure(too_low, quality=gradability), None
    photograph = file.decoded_for()
    identity, stored = fingerprint(photograph), assignment.stored_masks
    if stored and stored.fingerprint != identity and not matches([identity], [stored.fingerprint]):
        raise UnusablePhotograph("its stored masks were made from another photograph")
    width, height = photograph.source_size
    facts = {"width": width, "height": height, "cohort_bits": file.bits} | circle_columns(photograph.circle)
    request, aside = work.prepare(assignment, file)
    return request, (
        assignment.record.image_id,
        facts | {"fingerprint": identity, "quality": gradability},
        aside,
    )


def _score(work: Work, set_aside: tuple[str, dict[str, Any], Any], answer: Answer) -> Done:
    image_id, facts, aside = set_aside
    rows = Rows(image_id)
    work.score(aside, answer, rows)
    return Done(facts, rows.tables(), answer.device)
