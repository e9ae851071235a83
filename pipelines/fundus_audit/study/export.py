"""Write a study's answers as CSV files, with consensus marks for `explain --points`."""

from pathlib import Path

import numpy as np
import pandas as pd

from fundus_audit.engine.privacy import private_folder
from fundus_audit.files import written_whole
from fundus_audit.pages.spreadsheets import write_csv
from fundus_audit.study.agreement import FRAME, POSITION, consensus
from fundus_audit.study.design import MARKED_REGIONS
from fundus_audit.study.results import Results
from fundus_models.errors import InputError

_RULES = ("union", "majority", "intersection")


def off_the_retina(marks: pd.DataFrame) -> pd.Series:
    """Version 0.1.0 let a reader click on the surround."""
    return np.hypot(*(marks[name].astype(float) - FRAME / 2 for name in POSITION)) > FRAME / 2 + 0.01


def consensus_points(marks: pd.DataFrame, rule: str, readers: int) -> pd.DataFrame:
    """The table that `explain --points` reads. A blank position says that the lesion is absent."""
    marks = marks.copy()
    marks.loc[off_the_retina(marks), POSITION] = np.nan
    lesions, covered = consensus(marks, rule, readers)
    asked = pd.MultiIndex.from_product([covered, MARKED_REGIONS], names=["image_id", "region"])
    points = asked.to_frame(False).astype(object).merge(lesions, how="left", on=["image_id", "region"])
    return points[["image_id", "x", "y", "region"]]


def export_results(results: Results, out: Path) -> dict[str, pd.DataFrame]:
    """Returns the tables that have rows, by file name. An earlier export's other files are removed."""
    tables = {"gradings.csv": results.gradings, "marks.csv": results.marks, "reviews.csv": results.reviews}
    for rule in _RULES:
        tables[f"points-{rule}.csv"] = consensus_points(results.marks, rule, len(results.readers))
    for name, table in tables.items():
        _refuse_a_stranger(out / name, table)
    private_folder(out)
    for name, table in tables.items():
        if len(table):
            with written_whole(out / name) as partial:
                write_csv(table, partial)
        else:
            (out / name).unlink(missing_ok=True)
    return {name: table for name, table in tables.items() if len(table)}


def _refuse_a_stranger(file: Path, table: pd.DataFrame) -> None:
    if file.is_file():
        with file.open(encoding="utf-8-sig", errors="replace") as lines:
            if lines.readline().strip().replace('"', "").split(",") != list(table.columns):
                raise InputError(f"{file} is not from `study export`. Move it, or choose another --out.")
