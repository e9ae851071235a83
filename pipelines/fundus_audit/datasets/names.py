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
        found = self._by_stem.get(_loose(parts[-1]), [])
        if len(found) > 1:
            found = [
                index for index in found if self._records[index].split == (split or self._split)
            ] or found
            if (exact := self._by_id.get(name)) in found and len(found) > 1 and "/" in name:
                return exact
            ranks = {index: self._agreement(parts, self._records[index]) for index in found}
            best = max(ranks.values())
            found = [index for index in found if ranks[index] == best]
        if len(found) > 1:
            if (exact := self._by_id.get(name)) in found:
                return exact
            ids = " or ".join(self._records[index].image_id for index in found[:3])
            raise InputError(f"{where}: {name!r} could be {ids}. Name it by one of these ids.")
        return found[0] if found and not self._elsewhere(parts, self._records[found[0]]) else None

    @staticmethod
    def _agreement(parts: list[str], record: ImageRecord) -> tuple[int, bool, bool]:
        """How many enclosing folders agree, then whether the stem does, then the extension."""
        own = _parts(record.path)
        folders = max(_shared_ending(parts[:-1], other[:-1]) for other in (own, _parts(record.image_id)))
        return folders, split_suffix(own[-1])[0] == split_suffix(parts[-1])[0], own[-1] == parts[-1]

    @staticmethod
    def _elsewhere(parts: list[str], record: ImageRecord) -> bool:
        """Whether the name puts the photograph in a folder other than the one that its id has."""
        own = _parts(record.image_id)
        return len(parts) > 1 and len(own) > 1 and _folded(parts[-2]) not in _folded(record.path + own[-2])


def _parts(name: str) -> list[str]:
    return unicodedata.normalize("NFC", name).replace("\\", "/").split("/")


def _folded(text: str) -> str:
    return unicodedata.normalize("NFC", text).casefold()


def _loose(file_name: str) -> str:
    """What survives a spreadsheet, which turns 007 into 7 or 7.0."""
    stem = split_suffix(file_name)[0].casefold()
    number = re.fullmatch(r"0*(\d+)(\.0+)?", stem)
    return number[1] if number else stem


def _shared_ending(a: list[str], b: list[str]) -> int:
    pairs = [x.casefold() == y.casefold() for x, y in zip(reversed(a), reversed(b), strict=False)]
    return [*pairs, False].index(False)
