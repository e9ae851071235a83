"""Choose the photographs that get the costly methods and the checks, and whose maps are kept."""

from collections import Counter
from collections.abc import Sequence

from fundus_audit.audit.settings import AuditSettings
from fundus_audit.datasets.record import ImageRecord
from fundus_audit.datasets.splits import shuffle_key
from fundus_audit.runs.decoding import Assignment
from fundus_audit.runs.masks import StoredMasks


def assign(
    records: Sequence[ImageRecord], settings: AuditSettings, stored: Sequence[StoredMasks | None] = ()
) -> list[Assignment]:
    """Both samples are the start of one random order that takes from each grade in turn."""
    taken: Counter[int | None] = Counter()
    turns = {}
    for record in sorted(records, key=lambda record: shuffle_key(record.image_id, settings.seed)):
        taken[record.grade] += 1
        turns[record.image_id] = taken[record.grade]
    order = sorted(turns, key=turns.__getitem__)
    sampled = set(order[: settings.sample])
    kept = set(order[: max(settings.keep_maps, settings.sample * settings.checks)])
    return [
        Assignment(record, record.image_id in kept, record.image_id in sampled, stored[i] if stored else None)
        for i, record in enumerate(records)
    ]
