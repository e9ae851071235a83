"""Read the tables that people save from spreadsheets: CSV, TSV and xlsx."""

import csv
import io
import math
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from zipfile import BadZipFile

from fundus_models.errors import InputError

Columns = Mapping[str, Sequence[str]]
Grid = list[list[str]]

_HEADER_WITHIN = 50  # filled rows
_BLANKS = {"na", "n/a", "#n/a", "nan", "null", "-"}


@dataclass(frozen=True, slots=True)
class Row:
    """One row's cells as stripped text. `line` counts from 1, as a spreadsheet does."""

    path: Path
    line: int
    cells: dict[str, str]
    whole: dict[str, str] = field(default_factory=dict)
    """Every cell that has a header, by the header as it is written."""

    def __getitem__(self, column: str) -> str:
        """The cell's text: empty if it is blank, or if the table lacks this optional column."""
        return self.cells.get(column, "")

    def number(self, column: str) -> float:
        """The cell as a finite number, written with a decimal point or a decimal comma."""
        if re.fullmatch(r"[1-9]\d{0,2},\d{3}", text := self[column]):
            raise self.error(f"the comma in {column} {text!r} may mark thousands or decimals. Remove it.")
        try:
            if math.isfinite(value := float(text.replace(",", "."))):
                return value
        except ValueError:
            pass
        raise self.error(f"{column} must be a number, not {text!r}.")

    def integer(self, column: str) -> int:
        if not (value := self.number(column)).is_integer():
            raise self.error(f"{column} must be a whole number, not {self[column]!r}.")
        return int(value)

    def having(self, **cells: str) -> "Row":
        return Row(self.path, self.line, self.cells | cells, self.whole)

    def error(self, problem: str) -> InputError:
        return InputError(f"{self.path}, row {self.line}: {problem}")


def plain(text: str) -> str:
    """Lower-case letters and digits only, so that `Image name` and `image_name` are one word."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", text).casefold())


def read_table(path: Path, columns: Columns, optional: Columns | None = None) -> list[Row]:
    """The filled rows under the first header, on any sheet, that has all of `columns`.

    Each key names a column and is its preferred header. Its values are other headers, best first.
    """
    wanted = {
        name: [plain(header) for header in (name, *others)]
        for name, others in {**columns, **(optional or {})}.items()
    }
    candidates, widest = [], [""]
    for grid in _grids(path):
        for line, cells in islice(_filled(grid), _HEADER_WITHIN):
            places = _places(cells, wanted)
            widest = max(widest, [cell for cell in cells if cell], key=len)
            if places.keys() >= columns.keys():
                candidates.append((places, line, grid))
    if not candidates:
        needs = "; ".join(" or ".join((name, *others[:3])) for name, others in columns.items())
        if "\0" in "".join(widest):
            raise InputError(f"{path} is not UTF-8 text. Save it as xlsx or as CSV UTF-8.")
        raise InputError(f"{path} needs a header row with these columns: {needs}. It has {widest[:12]}.")
    # A title such as "Image" names fewer columns than the header below it.
    places, header_line, grid = max(candidates, key=lambda candidate: len(candidate[0]))
    header = grid[header_line - 1]
    titles = {
        place: f"{title} ({place + 1})" if title in header[:place] else title
        for place, title in enumerate(header)
        if title
    }
    rows = []
    for line, cells in _filled(grid):
        if line > header_line and cells != header:
            row = Row(path, line, {})
            if len(header) > 1 and any(cells[len(header) :]):
                raise row.error("it has more cells than the header. Quote any cell that holds the separator.")
            cells += [""] * (len(header) - len(cells))
            for name, (first, *repeats) in places.items():
                if any(cells[repeat] != cells[first] for repeat in repeats):
                    raise row.error(f"two columns are headed {header[first]!r} and differ. Rename one.")
                row.cells[name] = _unless_blank(cells[first])
            row.whole.update((title, _unless_blank(cells[place])) for place, title in titles.items())
            if any(row.cells.values()):
                rows.append(row)
    return rows


def read_list(path: Path, columns: Sequence[str]) -> list[Row]:
    """The rows of a text file with no header, whose cells are `columns` in order.

    Commas, semicolons or spaces separate them. With one column, the whole line is the cell.
    """
    rows = []
    for line, text in enumerate(_text(path).splitlines(), 1):
        if text := text.strip():
            cells = re.split(r"[\s,;]+", text) if len(columns) > 1 else [text.strip('"')]
            rows.append(Row(path, line, dict(zip(columns, cells, strict=False))))
    return rows


def _unless_blank(cell: str) -> str:
    return "" if cell.casefold() in _BLANKS else cell


def _places(header: list[str], wanted: Columns) -> dict[str, list[int]]:
    """For each column that is present, every position of its best header."""
    spelt = [plain(cell) for cell in header]
    best = {name: next((one for one in headers if one in spelt), None) for name, headers in wanted.items()}
    return {name: [i for i, cell in enumerate(spelt) if cell == one] for name, one in best.items() if one}


def _filled(grid: Grid) -> Iterator[tuple[int, list[str]]]:
    return ((line, cells) for line, cells in enumerate(grid, 1) if any(cells))


def _grids(path: Path) -> Iterator[Grid]:
    """Each way to see the file as cells: one per sheet, or one per separator that it contains."""
    if path.suffix.lower() in {".xls", ".ods", ".numbers"}:
        raise InputError(f"{path} is in a format that cannot be read. Save it as xlsx or CSV.")
    if path.suffix.lower() in {".xlsx", ".xlsm"}:
        import openpyxl

        try:
            book = openpyxl.load_workbook(io.BytesIO(_bytes(path)), data_only=True)
        except (BadZipFile, KeyError) as error:
            raise InputError(f"{path} is not an xlsx workbook. Save it again as xlsx or CSV.") from error
        for sheet in sorted(book.worksheets, key=lambda sheet: sheet.sheet_state != "visible"):
            yield [["" if cell is None else str(cell).strip() for cell in row] for row in sheet.values]
        return
    text = _text(path)
    for separator in [mark for mark in ",;\t|" if mark in text] or [","]:
        lines = io.StringIO(f"{text}\n\n", newline="")
        try:
            grid = list(csv.reader(lines, delimiter=separator, skipinitialspace=True))
        except csv.Error as error:
            raise InputError(f"{path} is not a table: {error}. Look for an open quote.") from error
        if grid[-1] and text.count('"') % 2:  # It has swallowed the blank line added above.
            raise InputError(f"{path}, row {len(grid)}: an open quote is never closed.")
        yield [[cell.strip() for cell in row] for row in grid]


def _bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error


def _text(path: Path) -> str:
    """A stray byte in a title or a comment does no harm, and a name that has one is reported as unmatched."""
    text = _bytes(path).decode("utf-8-sig", errors="replace")
    if text.count("\0") > len(text) / 8:
        raise InputError(f"{path} is not UTF-8 text. Save it as CSV UTF-8, or as xlsx.")
    return text
