"""Find the files that show the same photograph."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from fundus_audit.datasets.record import ImageRecord
from fundus_models.errors import UnusablePhotograph
from fundus_models.imaging.fingerprint import fingerprint, matches
from fundus_models.imaging.photograph import load_photograph


def find_duplicates(records: Sequence[ImageRecord]) -> list[tuple[ImageRecord, ImageRecord]]:
    """Each pair once, in the records' order. A photograph that cannot be used is in no pair."""
    with ThreadPoolExecutor(4) as pool:
        return duplicates_among(records, list(pool.map(_fingerprint, records)))


def duplicates_among(
    records: Sequence[ImageRecord], fingerprints: Sequence[str | None]
) -> list[tuple[ImageRecord, ImageRecord]]:
    """As `find_duplicates`, from fingerprints already taken."""
    usable = [record for record, text in zip(records, fingerprints, strict=True) if text]
    texts = [text for text in fingerprints if text]
    return [(usable[i], usable[j]) for i, j in matches(texts, texts) if i < j]


def _fingerprint(record: ImageRecord) -> str | None:
    try:
        return fingerprint(load_photograph(record.path, at_least=224))
    except UnusablePhotograph:
        return None
