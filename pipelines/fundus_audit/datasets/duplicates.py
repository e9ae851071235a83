"""Find the files that show the same photograph."""

from collections.abc import Sequence

from fundus_audit.datasets.record import ImageRecord
from fundus_models.imaging.fingerprint import matches


def duplicates_among(
    records: Sequence[ImageRecord], fingerprints: Sequence[str | None]
) -> list[tuple[ImageRecord, ImageRecord]]:
    """Each pair once, in the records' order. A photograph with no fingerprint is in no pair."""
    usable = [record for record, text in zip(records, fingerprints, strict=True) if text]
    texts = [text for text in fingerprints if text]
    return [(usable[i], usable[j]) for i, j in matches(texts, texts) if i < j]
