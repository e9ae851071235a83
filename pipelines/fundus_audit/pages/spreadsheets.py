"""Write tables that people open in a spreadsheet."""

import csv
from pathlib import Path

import pandas as pd

_FORMULA_STARTS = tuple("=+-@\uff1d\uff0b\uff0d\uff20")  # with their full-width forms


def _as_text(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(_FORMULA_STARTS) else cell


def write_csv(frame: pd.DataFrame, path: Path) -> None:
    """Write `frame` without its index. Text that a spreadsheet would run gets a leading apostrophe.

    Numbers are untouched. The byte-order mark makes Excel read the file as UTF-8.
    """
    rows = [map(_as_text, row) for row in frame.itertuples(index=False)]
    safe = pd.DataFrame(rows, columns=frame.columns.map(_as_text), dtype=object)
    safe.to_csv(path, index=False, encoding="utf-8-sig", quoting=csv.QUOTE_NONNUMERIC)
