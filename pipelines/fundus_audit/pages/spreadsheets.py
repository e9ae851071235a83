"""Write tables that people open in a spreadsheet."""

import csv
from pathlib import Path

import pandas as pd
from pandas.api.types import is_numeric_dtype

from fundus_audit.datasets.tables import FORMULA_STARTS


def _as_text(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(FORMULA_STARTS) else cell


def write_csv(frame: pd.DataFrame, path: Path) -> None:
    """Write `frame` without its index. Text that a spreadsheet would run gets a leading apostrophe.

    Numbers are untouched. The byte-order mark makes Excel read the file as UTF-8.
    """
    safe = frame.set_axis(range(frame.shape[1]), axis=1)
    for place, cells in safe.items():
        if not is_numeric_dtype(cells):
            safe[place] = cells.astype(object).map(_as_text)
    header = list(map(_as_text, frame.columns))
    safe.to_csv(path, header=header, index=False, encoding="utf-8-sig", quoting=csv.QUOTE_NONNUMERIC)
