"""Tell whether a run is being resumed on the same photographs."""

import hashlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from fundus_audit.datasets.record import ImageRecord


def describe_photographs(records: Sequence[ImageRecord]) -> dict[str, int | str]:
    """A count and three digests, so that a refusal can say which thing changed.

    A file stands for its path, size and modification time: reading 88,000 would take as long as the job.
    """
    files, labels, masks = (hashlib.blake2b(digest_size=6) for _ in range(3))
    for record in records:
        files.update(repr((record.image_id, _stamp(record.path))).encode())
        labels.update(repr((record.patient, record.eye, record.split, record.grade, record.labels)).encode())
        for region, mask in sorted(record.masks.items()):
            masks.update(repr((region, mask, _stamp(getattr(mask, "path", "")))).encode())
    return {
        "count": len(records),
        "files": files.hexdigest(),
        "labels": labels.hexdigest(),
        "masks": masks.hexdigest(),
    }


def describe_files(paths: Iterable[str]) -> str:
    return hashlib.blake2b(repr([_stamp(path) for path in paths]).encode(), digest_size=6).hexdigest()


def _stamp(path: str) -> tuple[str, int, int] | None:
    with suppress(OSError):
        if path:
            status = Path(path).stat()
            return path, status.st_size, status.st_mtime_ns
    return None
