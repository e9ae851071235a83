"""One photograph's place in a job, and how a rerun tells whether it has changed.

A file stands for its path, size and modification time: reading 88,000 would take as long as the job.
"""

import hashlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from fundus_audit.datasets.record import TWO_VALUED, ImageRecord
from fundus_audit.engine.stored_masks import StoredMasks


@dataclass(frozen=True, slots=True)
class Assignment:
    record: ImageRecord
    stamp: str
    kept: bool = False
    """Its pictures and pixel-level maps are stored."""
    sampled: bool = False
    """It gets the costly methods and the checks."""
    stored_masks: StoredMasks | None = None
    heatmap_file: str | None = None
    """For `score`: the user's own map."""


def stamp(record: ImageRecord, *also: object) -> str:
    """Changes with the photograph's file, its labels, its masks, or anything in `also`."""
    scale = record.scale.kind if record.scale.kind in TWO_VALUED else None
    labels = (_labels(record), scale)
    described = (record.image_id, file_state(record.path), record.bits, labels, _masks(record), also)
    return hashlib.blake2b(repr(described).encode(), digest_size=8).hexdigest()


def describe_photographs(records: Sequence[ImageRecord]) -> dict[str, int | str]:
    """A count and three digests, so that a refusal can say which thing changed."""
    files, labels, masks = (hashlib.blake2b(digest_size=6) for _ in range(3))
    for record in records:
        files.update(repr((record.image_id, file_state(record.path))).encode())
        labels.update(repr(_labels(record)).encode())
        masks.update("".join(map(repr, _masks(record))).encode())
    return {
        "count": len(records),
        "files": files.hexdigest(),
        "labels": labels.hexdigest(),
        "masks": masks.hexdigest(),
    }


def describe_files(paths: Iterable[str]) -> str:
    return hashlib.blake2b(repr([file_state(path) for path in paths]).encode(), digest_size=6).hexdigest()


def file_state(path: str) -> tuple[str, int, int] | None:
    with suppress(OSError):
        if path:
            status = Path(path).stat()
            return path, status.st_size, status.st_mtime_ns
    return None


def _labels(record: ImageRecord) -> tuple:
    """A 0 or 1 that may mean any DR is put as release 0.1.0 put it, whose finished runs hold this digest."""
    grade, labels = record.grade, record.labels
    if record.scale.kind in ("any-dr", "binary"):
        grade, labels = record.label, {k: v for k, v in labels.items() if k != TWO_VALUED[record.scale.kind]}
    described = (record.patient, record.eye, record.split, grade, labels)
    return (*described, record.scale.grade_classes) if record.scale.grade_classes else described


def _masks(record: ImageRecord) -> list[tuple]:
    return [
        (name, mask, file_state(getattr(mask, "path", ""))) for name, mask in sorted(record.masks.items())
    ]
