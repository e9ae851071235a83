"""A script that prints a workbook's sheets as JSON, given its bytes on standard input.

calamine holds the whole rectangle around a sheet's values, and aborts if that does not fit in memory. So two
values far apart could take gigabytes, and it runs in a process of its own, whose memory is limited.
"""

import io
import json
import resource
import sys
from collections import defaultdict
from contextlib import suppress

from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    MergedCellsNotSupported,
    SheetTypeEnum,
    SheetVisibleEnum,
)

MOST_BYTES = 2**30


def _as_text(cell: object) -> str:
    return str(int(cell)) if isinstance(cell, float) and cell.is_integer() else str(cell).strip()


def _filled_rows(sheet: CalamineSheet, merged: list) -> dict[int, list[str]]:
    """By row number from 1. A cell that is merged downwards, as a patient over two eyes, is in each row."""
    if sheet.start is None:
        return {}
    merged_from = defaultdict(list)
    for (top, column), (bottom, _) in merged:
        merged_from[top].append((column - sheet.start[1], bottom))
    rows: dict[int, list[str]] = {}
    carried: dict[int, tuple[str, int]] = {}
    for number, row in enumerate(sheet.iter_rows()):
        if row.count("") == len(row):
            continue
        cells = list(map(_as_text, row))
        carried = {column: held for column, held in carried.items() if number <= held[1]}
        for column, (text, _) in carried.items():
            cells[column] = cells[column] or text
        for column, bottom in merged_from.get(number, ()):
            if 0 <= column < len(cells):
                carried[column] = cells[column], bottom
        rows[number + 1] = cells
    return rows


def _sheets(content: bytes) -> list[dict]:
    book, sheets = CalamineWorkbook.from_filelike(io.BytesIO(content)), []
    for about in book.sheets_metadata:
        if about.typ != SheetTypeEnum.WorkSheet:
            continue
        try:
            sheet = book.get_sheet_by_name(about.name, load_merged_cells=True)
            merged = sheet.merged_cell_ranges
        except MergedCellsNotSupported:  # in an .ods file
            sheet, merged = book.get_sheet_by_name(about.name, load_merged_cells=False), []
        rows = list(_filled_rows(sheet, merged).items())
        sheets.append({"name": about.name, "hidden": about.visible != SheetVisibleEnum.Visible, "rows": rows})
    return sheets


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(ValueError, OSError):  # macOS has no such limit, and a lower one may be set already.
        resource.setrlimit(resource.RLIMIT_AS, (MOST_BYTES, MOST_BYTES))
    try:
        sys.stdout.write(json.dumps(_sheets(sys.stdin.buffer.read())))
    except CalamineError as error:
        sys.exit(str(error))
