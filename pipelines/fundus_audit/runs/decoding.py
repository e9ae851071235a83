"""The CPU half of a job: open each photograph and its masks, or say why not. Nothing here imports torch."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fundus_audit.datasets.record import ImageRecord
from fundus_audit.quality import QualityFilter
from fundus_audit.runs.masks import StoredMasks
from fundus_models.errors import UnusablePhotograph
from fundus_models.imaging.fingerprint import fingerprint, matches
from fundus_models.imaging.photograph import Photograph, load_photograph
from fundus_models.imaging.placed import PlacedMap
from fundus_models.storage import as_typed


@dataclass(frozen=True, slots=True)
class Assignment:
    """One photograph, and what the job wants of it."""

    record: ImageRecord
    keep_maps: bool = False
    sampled: bool = False
    """It gets the costly methods, the controls and the interventions."""
    stored_masks: StoredMasks | None = None
    heatmap_file: str | None = None
    """For `score`: the user's own map."""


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
    quality: float | None = None

    @property
    def record(self) -> ImageRecord:
        return self.assignment.record

    def row(self) -> dict[str, Any]:
        """Its row of images.parquet."""
        record = self.record
        row = {name: getattr(record, name) for name in ("image_id", "patient", "eye", "split", "grade")}
        row |= {"labels": dict(record.labels), "reason": self.reason, "fingerprint": self.fingerprint}
        row |= {"quality": self.quality, "path": as_typed(record.path)}
        if self.photograph is None:
            return row | {"status": "failed"}
        place = zip(
            ("width", "height", "circle_x", "circle_y", "circle_radius"),
            (*self.photograph.source_size, *self.photograph.circle),
            strict=True,
        )
        return row | {"status": "ok"} | dict(place)


def decode(
    assignments: Sequence[Assignment],
    at_least: int,
    score_size: int | None = None,
    quality: QualityFilter = QualityFilter(),
) -> list[Decoded]:
    """Expert masks are read only if there is a `score_size` to shrink them to."""
    decoded = []
    for assignment in assignments:
        try:
            photograph = load_photograph(assignment.record.path, max(at_least, quality.decode_size))
            decoded.append(_inspect(assignment, photograph, score_size, quality))
        except UnusablePhotograph as error:
            decoded.append(Decoded(assignment, reason=str(error)))
    return decoded


def _inspect(
    assignment: Assignment, photograph: Photograph, score_size: int | None, quality: QualityFilter
) -> Decoded:
    identity, stored = fingerprint(photograph), assignment.stored_masks
    gradability, filtered = quality(photograph)
    if filtered:
        return Decoded(assignment, reason=filtered, quality=gradability)
    if stored and stored.fingerprint != identity and not matches([identity], [stored.fingerprint]):
        raise UnusablePhotograph("its stored masks were made from another photograph")
    expert = {}
    if score_size:
        geometry = photograph.geometry(score_size)
        for region, mask in assignment.record.masks.items():
            expert[region] = geometry.coverage(mask.read(photograph.source_size, photograph.circle))
    return Decoded(
        assignment, photograph, None, identity, expert, stored.read() if stored else {}, gradability
    )
