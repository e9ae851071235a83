"""Settle one depth for a cohort's 16-bit files that do not state their own."""

import zlib
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import batched
from typing import NamedTuple

from fundus_models.errors import UnusablePhotograph
from fundus_models.imaging.decode import photograph_file
from fundus_models.imaging.deep_files import DEEP_SUFFIXES, read_deep
from fundus_models.imaging.depth import bits_needed

_MOST_OPENED, _MOST_DECODED, _AT_ONCE = 64, 24, 4  # files


class CohortDepth(NamedTuple):
    bits: int
    photographs: int
    """How many it was judged from."""

    def __str__(self) -> str:
        return (
            f"Files that do not state their depth are all read as {self.bits}-bit, the least that holds "
            f"the brightest of {self.photographs} sampled. If the camera has more, convert them to 8 bits."
        )


def cohort_depth(paths: Iterable[str]) -> CohortDepth | None:
    """From a sample that is the same each time. None if it holds no such file."""
    candidates = [path for path in paths if path.lower().endswith(DEEP_SUFFIXES)]
    candidates.sort(key=lambda path: zlib.crc32(ascii(path.split("/")[-2:]).encode()))
    found: list[int] = []
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        for batch in batched(candidates[:_MOST_OPENED], _AT_ONCE):
            found += filter(None, pool.map(_bits_needed, batch))
            if len(found) >= _MOST_DECODED:
                break
    return CohortDepth(max(found), len(found)) if found else None


def _bits_needed(path: str) -> int | None:
    with suppress(UnusablePhotograph), photograph_file(path) as file:  # The job will give the reason.
        stored = read_deep(file)
        return bits_needed(stored) if stored else None
    return None
