"""Match the names in tables and mask folders to photographs."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

from fundus_audit.datasets.files import split_suffix
from fundus_audit.datasets.record import ImageRecord
from fundus_models.errors import InputError

_FEW = 4  # namesakes, which are compared one by one
_NUMBER = re.compile(r"0*(\d+)(\.0+)?")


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
            self._by_stem[_loose(_last(record.path))].append(index)
        self._by_folder: dict[str, dict[str, list[int]]] = {}
        self._ambiguous: dict[tuple[str, str | None], list[int]] = {}

    def find(self, name: str, where: object, split: str | None = None, folder: str = "") -> int | None:
        """The photograph's position, or None. `where` names the source if the name is ambiguous.

        `folder`, such as the row's patient, tells namesakes apart.
        """
        found = self._matches(name, split)
        if len(found) > 1 and folder:
            found = self._matches(f"{folder}/{_last(name)}", split)
        if len(found) > 1:
            ids = " or ".join(self._records[i].image_id for i in found[:3])
            raise InputError(f"{where}: {name!r} could be {ids}. Name it by one of these ids.")
        return found[0] if found else None

    def find_if_plain(self, name: str) -> int | None:
        """None also if the name is ambiguous."""
        found = self._matches(name, None)
        return found[0] if len(found) == 1 else None

    def _matches(self, name: str, split: str | None) -> list[int]:
        parts = _parts(name)
        if len(parts) > 1 and name in self._by_id:
            return [self._by_id[name]]
        if known := self._ambiguous.get((name, split)):
            return known
        folders = [part.casefold() for part in parts[:-1] if part not in {"", "."}]
        found = [i for i in self._namesakes(_loose(parts[-1]), folders) if not self._is_elsewhere(folders, i)]
        if len(found) > 1:
            found = [i for i in found if self._records[i].split == (split or self._split)] or found
            ranks = [_agreement(parts, self._records[i]) for i in found]
            best = max(ranks)
            found = [i for i, rank in zip(found, ranks, strict=True) if rank == best]
        if len(found) > _FEW:
            self._ambiguous[name, split] = found
        return found

    def _namesakes(self, stem: str, folders: list[str]) -> list[int]:
        """Of many, only those under the rarest of the name's folders, so that few are compared."""
        namesakes = self._by_stem.get(stem, [])
        if len(namesakes) <= _FEW or not folders:
            return namesakes
        if stem not in self._by_folder:
            self._by_folder[stem] = defaultdict(list)
            for index in namesakes:
                for folder in _enclosing(self._records[index]):
                    self._by_folder[stem][folder].append(index)
        under = self._by_folder[stem]
        if folders[-1] not in under:
            return self._flat.get(stem, [])
        known = [folder for folder in folders if folder in self._folders] or folders[-1:]
        return min((under.get(folder, []) for folder in known), key=len)

    def _is_elsewhere(self, folders: list[str], index: int) -> bool:
        """Whether the name puts the photograph in another folder. In a flat dataset, folders do not count."""
        record = self._records[index]
        if not folders or "/" not in record.image_id:
            return False
        own = _enclosing(record)
        return folders[-1] not in own or any(each in self._folders and each not in own for each in folders)

    @cached_property
    def _folders(self) -> set[str]:
        parents = {record.image_id.rpartition("/")[0] for record in self._records}
        return {folder for parent in parents for folder in _parts(parent.casefold())}

    @cached_property
    def _flat(self) -> dict[str, list[int]]:
        """The photographs that are in no folder, by stem."""
        flat = defaultdict(list)
        for index, record in enumerate(self._records):
            if "/" not in record.image_id:
                flat[_loose(_last(record.path))].append(index)
        return flat


def _agreement(parts: list[str], record: ImageRecord) -> tuple[int, bool, bool, bool]:
    """How many enclosing folders agree, then whether the stem does, the extension, and the whole id."""
    path, image_id = _parts(record.path), _parts(record.image_id)
    folders = max(_shared_ending(parts[:-1], other[:-1]) for other in (path, image_id))
    stem = split_suffix(path[-1])[0] == split_suffix(parts[-1])[0]
    return folders, stem, path[-1] == parts[-1], image_id == parts


def _enclosing(record: ImageRecord) -> set[str]:
    return {folder for name in (record.path, record.image_id) for folder in _parts(name.casefold())[:-1]}


def _parts(name: str) -> list[str]:
    return unicodedata.normalize("NFC", name).replace("\\", "/").split("/")


def _last(name: str) -> str:
    return _parts(name.rpartition("/")[2])[-1]


def _loose(file_name: str) -> str:
    return loose_name(split_suffix(file_name)[0])


def loose_name(name: str) -> str:
    """What survives a spreadsheet, which turns 007 into 7 or 7.0."""
    number = _NUMBER.fullmatch(name)
    return number[1] if number else name.casefold()


def _shared_ending(a: list[str], b: list[str]) -> int:
    pairs = [x.casefold() == y.casefold() for x, y in zip(reversed(a), reversed(b), strict=False)]
    return [*pairs, False].index(False)
