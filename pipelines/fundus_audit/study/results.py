"""A study's answers as tables, and their export."""

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from fundus_audit.pages.spreadsheets import write_csv
from fundus_audit.study.agreement import FRAME, POSITION, consensus
from fundus_audit.study.database import Study, read_geometry
from fundus_audit.study.design import ANNOTATION, ARMS, MARKED_REGIONS, REVIEW, STRUCTURES
from fundus_models.errors import InputError
from fundus_models.imaging.geometry import Geometry

_DETAILS = ["seconds", "interrupted", "note", "position", "answered_at"]
_MODEL = ["grade", "truth", "model_prediction", "model_confidence"]


@dataclass(frozen=True)
class Results:
    """A task that nobody answered has an empty table."""

    gradings: pd.DataFrame = field(default_factory=pd.DataFrame)
    marks: pd.DataFrame = field(default_factory=pd.DataFrame)
    reviews: pd.DataFrame = field(default_factory=pd.DataFrame)
    automatic: pd.DataFrame = field(default_factory=pd.DataFrame)
    notes: Sequence[str] = ()


def read_results(folder: Path, without: Collection[str] = ()) -> Results:
    """Every answer so far, leaving out the readers in `without`. The server may be running."""
    with Study(folder) as study:
        trials = study.table(
            """SELECT * FROM trials JOIN cases USING (number) LEFT JOIN answers USING (reader, position)
            ORDER BY reader, position"""
        )
        automatic = study.table("SELECT * FROM automatic")
        readers = study.settings["readers"]
    if unknown := sorted(set(without) - set(readers)):
        raise InputError(f"There is no reader {unknown[0]!r}. The readers are {', '.join(readers)}.")
    trials = trials[~trials["reader"].isin(without)]
    progress = trials.groupby("reader")["content"].agg(["count", "size"]).query("count < size")
    notes = [
        f"{reader} has answered {done} of {total} cases." for reader, done, total in progress.itertuples()
    ]
    answered = trials.dropna(subset="content")
    if answered.empty:
        raise InputError(f"{folder} has no answers yet. Run `study serve` and send the readers their links.")
    answers = answered.join(pd.DataFrame(map(json.loads, answered["content"]), answered.index))

    def task(names: Sequence[str], columns: list[str]) -> pd.DataFrame:
        return answers[answers["task"].isin(names)].reindex(
            columns=["reader", "image_id", *columns, *_DETAILS]
        )

    gradings = task(ARMS, ["task", *_MODEL, "answer", "confidence"]).rename(columns={"task": "arm"})
    reviews = task([REVIEW], ["method", "grade", "model_correct", "structures"])
    ticked = reviews.pop("structures")
    for place, name in enumerate(STRUCTURES, reviews.columns.get_loc("seconds")):
        reviews.insert(place, name, [int(name in structures) for structures in ticked])
    marks = _one_row_per_mark(task([ANNOTATION], ["geometry", "marks"]))
    return Results(gradings.astype({"answer": int, "confidence": int}), marks, reviews, automatic, notes)


def _one_row_per_mark(annotations: pd.DataFrame) -> pd.DataFrame:
    rows = []
    for annotation in annotations.to_dict("records"):
        shown = read_geometry(annotation.pop("geometry"))
        square = Geometry.square(shown.source_size, shown.circle, FRAME)
        for mark in annotation.pop("marks") or [{"region": None, "x": np.nan, "y": np.nan}]:
            in_frame = square.from_source(np.array([mark["x"], mark["y"]])).round(2)
            rows.append(annotation | mark | dict(zip(POSITION, in_frame, strict=True)))
    return pd.DataFrame(rows, columns=["reader", "image_id", "region", "x", "y", *POSITION, *_DETAILS])


def consensus_points(marks: pd.DataFrame, rule: str) -> pd.DataFrame:
    """The table that `explain --points` reads. A blank position says that the lesion is absent."""
    kept, covered = consensus(marks, rule)
    asked = pd.MultiIndex.from_product([covered, MARKED_REGIONS], names=["image_id", "region"]).to_frame(
        False
    )
    return asked.merge(kept, how="left", on=["image_id", "region"])[["image_id", "x", "y", "region"]]


def export_results(results: Results, out: Path) -> dict[str, pd.DataFrame]:
    """Write the tables that have rows, and return them by file name."""
    tables = {"gradings.csv": results.gradings, "marks.csv": results.marks, "reviews.csv": results.reviews}
    for rule in ("union", "majority", "intersection"):
        tables[f"points-{rule}.csv"] = consensus_points(results.marks, rule)
    out.mkdir(parents=True, exist_ok=True)
    for name, table in tables.items():
        if len(table):
            write_csv(table, out / name)
    return {name: table for name, table in tables.items() if len(table)}
