"""The CPU half of a job: open each photograph and its masks, or say why not. Nothing here imports torch."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fundus_audit.datasets.record import ImageRecord
from fundus_audit.runs.masks import StoredMasks
from fundus_models.errors import UnusablePhotograph
from fundus_models.imaging.fingerprint import fingerprint, matches
from fundus_models.imaging.photograph import Photograph, load_photograph
from fundus_models.imaging.placed import PlacedMap


@dataclass(frozen=True, slots=True)
class Assignment:
    """One photograph, and what the job wants of it."""

    record: ImageRecord
    keep_maps: bool = False
    costly_methods: bool = False
    stored_masks: StoredMasks | None = None


@dataclass(frozen=True)
class Decoded:
    assignment: Assignment
    photograph: Photograph | None = None
    """None if it failed, for `reason`."""
    reason: str | None = None
    fingerprint: str | None = None
    expert: dict[str, np.ndarray] = field(default_factory=dict)
    """float32 coverage planes in the scoring frame."""
    stored: dict[str, PlacedMap] = field(default_factory=dict)

    @property
    def record(self) -> ImageRecord:
        return self.assignment.record

    def row(self) -> dict[str, Any]:
        """Its row of images.parquet."""
        record = self.record
        row = {
            name: getattr(record, name) for name in ("image_id", "path", "patient", "eye", "split", "grade")
        }
        row |= {"labels": dict(record.labels), "reason": self.reason, "fingerprint": self.fingerprint}
        if self.photograph is None:
            return row | {"status": "failed"}
        place = zip(
            ("width", "height", "circle_x", "circle_y", "circle_radius"),
            (*self.photograph.source_size, *self.photograph.circle),
            strict=True,
        )
        return row | {"status": "ok"} | dict(place)


def decode(assignments: Sequence[Assignment], at_least: int, score_size: int | None = None) -> list[Decoded]:
    """Expert masks are read only if there is a `score_size` to shrink them to."""
    decoded = []
    for assignment in assignments:
        try:
            decoded.append(_decode(assignment, at_least, score_size))
        except UnusablePhotograph as error:
            decoded.append(Decoded(assignment, reason=str(error)))
    return decoded


def _decode(assignment: Assignment, at_least: int, score_size: int | None) -> Decoded:
    photograph = load_photograph(assignment.record.path, at_least)
    identity, stored = fingerprint(photograph), assignment.stored_masks
    if stored and stored.fingerprint != identity and not matches([identity], [stored.fingerprint]):
        raise UnusablePhotograph("its stored masks were made from another photograph")
    expert = {}
    if score_size:
        geometry = photograph.geometry(score_size)
        for region, mask in assignment.record.masks.items():
            expert[region] = geometry.coverage(mask.read(photograph.source_size, photograph.circle))
    return Decoded(assignment, photograph, None, identity, expert, stored.read() if stored else {})
