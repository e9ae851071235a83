"""A study's answers as tables."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fundus_audit.study.agreement import FRAME, POSITION
from fundus_audit.study.database import Study, read_geometry
from fundus_audit.study.design import ANNOTATION, ARMS, REVIEW, STRUCTURES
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
    readers: Sequence[str] = ()
    """Of a study of our own: all who count, whether or not they have begun."""
    about: Mapping[str, Any] = field(default_factory=dict)
    """The same study's `model`, `scale`, `choices` and who was `left_out`."""


def read_results(folder: Path, without: Collection[str] = ()) -> Results:
    """Every answer so far, leaving out the readers in `without`. The server may be running."""
    with Study(folder) as study:
        trials = study.table(
            """SELECT * FROM trials JOIN cases USING (number) LEFT JOIN answers USING (reader, position)
            ORDER BY reader, position"""
        )
        automatic = study.table("SELECT * FROM automatic")
        readers = study.settings["readers"]
        about = {name: study.settings[name] for name in ("model", "scale", "choices")}
    if unknown := sorted(set(without) - set(readers)):
        raise InputError(f"There is no reader {unknown[0]!r}. The readers are {', '.join(readers)}.")
    trials = trials[~trials["reader"].isin(without)]
    progress = trials.groupby("reader")["content"].agg(["count", "size"]).query("count < size")
    notes = [
        f"{reader} has answered {done} of {total} cases." for reader, done, total in progress.itertuples()
    ]
    answered = trials.dropna(subset="content")
    answers = answered.join(pd.DataFrame(list(map(json.loads, answered["content"])), answered.index))
    # The stored flag is about the model's own classes, and readers may have been asked about two.
    answers["model_correct"] = (
        (answers["model_prediction"] == answers["truth"]).astype("Int64").fillna(answers["model_correct"])
    )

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
    gradings = gradings.astype({"answer": int, "confidence": int})
    counted = [reader for reader in readers if reader not in without]
    return Results(gradings, marks, reviews, automatic, notes, counted, about | {"left_out": list(without)})


def _one_row_per_mark(annotations: pd.DataFrame) -> pd.DataFrame:
    rows = []
    for annotation in annotations.to_dict("records"):
        shown = read_geometry(annotation.pop("geometry"))
        square = Geometry.square(shown.source_size, shown.circle, FRAME)
        for mark in annotation.pop("marks") or [{"region": None, "x": np.nan, "y": np.nan}]:
            in_frame = square.from_source(np.array([mark["x"], mark["y"]])).round(2)
            rows.append(annotation | mark | dict(zip(POSITION, in_frame, strict=True)))
    return pd.DataFrame(rows, columns=["reader", "image_id", "region", "x", "y", *POSITION, *_DETAILS])
