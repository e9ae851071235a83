"""Match the names in tables and mask folders to photographs."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence

from fundus_audit.datasets.files import split_suffix
from fundus_audit.datasets.record import ImageRecord
from fundus_models.errors import InputError


class NameIndex:
    """Finds a photograph by its id, its file name or a path, with or without the extension.

    An exact match wins. Failing that, letter case, the extension and leading zeros do not count.
    """

    def __init__(self, records: Sequence[ImageRecord], split: str | None = None) -> None:
        """Of photographs that share a name, those in `split` are meant."""
        self._records, self._split = records, split
        self._by_id = {record.image_id: index for index, record in enumerate(records)}
        self._by_stem = defaultdict(list)
        for index, record in enumerate(records):
            self._by_stem[_loose(_parts(record.path)[-1])].append(index)

    def find(self, name: str, where: object, split: str | None = None) -> int | None:
        """The photograph's position, or None. `where` names the source if the name is ambiguous."""
        parts = _parts(name)
        if len(parts) > 1 and name in self._by_id:
            return self._by_id[name]
        found = [
            i for i in self._by_stem.get(_loose(parts[-1]), ()) if not _elsewhere(parts, self._records[i])
        ]
        if len(found) > 1:
            found = [i for i in found if self._records[i].split == (split or self._split)] or found
            ranks = [_agreement(parts, self._records[i]) for i in found]
            best = max(ranks)
            found = [i for i, rank in zip(found, ranks, strict=True) if rank == best]
        if len(found) > 1:
            ids = " or ".join(self._records[i].image_id for i in found[:3])
            raise InputError(f"{where}: {name!r} could be {ids}. Name it by one of these ids.")
        return found[0] if found else None


def _agreement(parts: list[str], record: ImageRecord) -> tuple[int, bool, bool, bool]:
    """How many enclosing folders agree, then whether the stem does, the extension, and the whole id."""
    path, image_id = _parts(record.path), _parts(record.image_id)
    folders = max(_shared_ending(parts[:-1], other[:-1]) for other in (path, image_id))
    stem = split_suffix(path[-1])[0] == split_suffix(parts[-1])[0]
    return folders, stem, path[-1] == parts[-1], image_id == parts


def _elsewhere(parts: list[str], record: ImageRecord) -> bool:
    """Whether the name puts the photograph in another folder. In a flat dataset, folders do not count."""
    if len(parts) == 1 or parts[-2] == "." or "/" not in record.image_id:
        return False
    return parts[-2].casefold() not in _parts(f"{record.path}/{record.image_id}".casefold())


def _parts(name: str) -> list[str]:
    return unicodedata.normalize("NFC", name).replace("\\", "/").split("/")


def _loose(file_name: str) -> str:
    """What survives a spreadsheet, which turns 007 into 7 or 7.0."""
    stem = split_suffix(file_name)[0].casefold()
    number = re.fullmatch(r"0*(\d+)(\.0+)?", stem)
    return number[1] if number else stem


def _shared_ending(a: list[str], b: list[str]) -> int:
    pairs = [x.casefold() == y.casefold() for x, y in zip(reversed(a), reversed(b), strict=False)]
    return [*pairs, False].index(False)
