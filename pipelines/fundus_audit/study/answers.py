"""What a reader's browser sends for one case."""

import json
import sqlite3
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from fundus_audit.study.database import read_geometry
from fundus_audit.study.design import ANNOTATION, MARKS, REVIEW, STRUCTURES
from fundus_audit.study.viewings import Viewings
from fundus_models.settings import Settings

Share = Annotated[float, Field(ge=0, le=1)]


class _Answer(Settings):
    seconds: Annotated[float, Field(ge=0.001, allow_inf_nan=False)]
    """Of this viewing alone."""
    viewing: Annotated[str, Field(max_length=64)] | None = None
    note: Annotated[str, Field(max_length=2000)] = ""


class _Grading(_Answer):
    answer: Annotated[int, Field(ge=0)]
    confidence: Annotated[int, Field(ge=1, le=5)]


class _Mark(Settings):
    """`x` and `y` are shares of the picture's width and height, so the window's size does not matter."""

    region: Literal[tuple(MARKS)]  # type: ignore[valid-type]
    x: Share
    y: Share


class _Annotation(_Answer):
    marks: Annotated[list[_Mark], Field(max_length=5000)]


class _Review(_Answer):
    structures: list[Literal[tuple(STRUCTURES)]]  # type: ignore[valid-type]


def check_answer(body: bytes, trial: sqlite3.Row, choices: int, viewings: Viewings) -> str:
    """The JSON to store, with marks in source pixels and the time of every viewing.

    Raises ValueError if it does not fit the trial.
    """
    kinds: dict[str, type[_Answer]] = {ANNOTATION: _Annotation, REVIEW: _Review}
    answer = kinds.get(trial["task"], _Grading).model_validate_json(body).model_dump()
    if "answer" in answer and answer["answer"] >= choices:
        raise ValueError(f"answer must be below {choices}")
    if "marks" in answer:
        geometry = read_geometry(trial["geometry"])
        last = np.subtract(geometry.source_size, 0.01)  # the far edge itself lies in no pixel
        for mark in answer["marks"]:
            point = geometry.to_source(np.multiply((mark["x"], mark["y"]), geometry.size))
            mark["x"], mark["y"] = point.clip(0, last).round(2).tolist()
    earlier = viewings.seconds_besides(answer["viewing"])
    return json.dumps(answer | {"seconds": round(answer["seconds"] + earlier, 3), "interrupted": earlier > 0})
