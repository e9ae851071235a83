"""Turn a text file or a workbook into rows of cells."""

import csv
import io
import json
import re
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from fundus_models.errors import InputError

WORKBOOK_SUFFIXES = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
TABLE_SUFFIXES = {".csv", ".tsv", *WORKBOOK_SUFFIXES}
LARGEST_FILE = 200 * 2**20
_STRAY_BYTE = re.compile(r"\\x[89a-f][0-9a-f]")
_TOO_LARGE = re.compile(r"memory allocation|MemoryError|limit exceeded", re.IGNORECASE)

Line = tuple[int, list[str]]


class Sheet(NamedTuple):
    """One way to see a file as cells: a workbook's sheet, or a text file split at one separator."""

    name: str | None
    lines: Callable[[], Iterator[Line]]
    """The filled rows, each with its number from 1 and its stripped cells."""
    hidden: bool = False


def read_sheets(path: Path) -> list[Sheet]:
    if path.suffix.lower() == ".numbers":
        raise InputError(f"{path} is in a format that cannot be read. Export it as xlsx or CSV.")
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        return [Sheet(each["name"], partial(iter, each["rows"]), each["hidden"]) for each in _workbook(path)]
    text = read_text(path)
    separators = [mark for mark in ",;\t|" if mark in text] or [","]
    return [Sheet(None, partial(_separated, path, text, separator)) for separator in separators]


def read_text(path: Path) -> str:
    r"""A byte that is not UTF-8 becomes text such as \xfc, so names that differ in one stay different."""
    text = _read_bytes(path).decode("utf-8-sig", errors="backslashreplace")
    if text.count("\0") > len(text) / 8:
        raise InputError(f"{path} is not UTF-8 text. Save it as CSV UTF-8, or as xlsx.")
    return text


def has_stray_byte(text: str) -> bool:
    return bool(_STRAY_BYTE.search(text))


def _separated(path: Path, text: str, separator: str) -> Iterator[Line]:
    rows = csv.reader(io.StringIO(f"{text}\n\n", newline=""), delimiter=separator, skipinitialspace=True)
    number, row = 0, [""]
    try:
        for number, row in enumerate(rows, 1):
            if any(cells := [cell.strip() for cell in row]):
                yield number, cells
    except csv.Error as error:
        raise InputError(f"{path} is not a table: {error}. Look for an open quote.") from error
    if row:  # It has swallowed the blank line added above.
        raise InputError(f"{path}, row {number}: an open quote is never closed.")


def _workbook(path: Path) -> list[dict]:
    command = [sys.executable, "-P", str(Path(__file__).with_name("workbook_process.py"))]
    done = subprocess.run(command, input=_read_bytes(path), capture_output=True, check=False)
    if not done.returncode:
        return json.loads(done.stdout)
    problem = done.stderr.decode(errors="replace").strip()
    if _TOO_LARGE.search(problem):
        raise InputError(
            f"{path} takes more than the limit of 1 GB to open. Delete any value far below or beside the "
            "table, or save its sheet as CSV."
        )
    reason = problem.rpartition("\n")[2]
    raise InputError(
        f"{path} cannot be opened as a workbook ({reason}). Save it again as xlsx or CSV, with no password."
    )


def _read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(LARGEST_FILE + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    if len(content) > LARGEST_FILE:
        raise InputError(f"{path} is over the limit of 200 MB for a table. Remove the columns not needed.")
    return content
