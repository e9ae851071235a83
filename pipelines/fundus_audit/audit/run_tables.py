"""An audit's tables, each row joined to what is known of its photograph and prediction."""

from collections.abc import Iterator, Sequence
from typing import Any, TypedDict

import pandas as pd
import pyarrow as pa

from fundus_audit.datasets.record import TWO_VALUED
from fundus_audit.engine.folder import RunFolder
from fundus_audit.engine.tables import Table
from fundus_models.regions import LESIONS

MOST_CAMERAS = 6
_QUESTIONS = {TWO_VALUED["any-dr"]: "any", TWO_VALUED["referable"]: "referable"}
QUALITY_BANDS = {"under 0.4": 0.4, "0.4 to 0.7": 0.7, "over 0.7": 1.0}


class ByMap(TypedDict):
    model: str
    method: str


class BySource(TypedDict):
    model: str
    mask_source: str


class ByRegion(BySource):
    region: str


class ByMapAndSource(ByMap, BySource): ...


class ByMapAndRegion(ByMap, ByRegion): ...


def are_false_marks(rows: pd.DataFrame, mask_source: str, region: str = "lesions") -> pd.Series:
    """Which of one region's rows are about a segmenter's lesions in an eye that was graded healthy."""
    is_lesion = mask_source == "predicted" and (region == "lesions" or region in LESIONS)
    return rows.grade.eq(0).fillna(False) & is_lesion


def _two_valued_label(labels: Sequence[tuple[str, int]]) -> tuple[str, int | None]:
    return next(((name, value) for name, value in labels if name in TWO_VALUED.values()), ("", None))


class RunTables:
    def __init__(self, run: RunFolder) -> None:
        self.run, self.seed = run, run.settings["seed"]
        columns = ["image_id", "patient", "grade", "labels", "width", "height", "quality"]
        images = run.table("images", columns=columns, filters=[("status", "==", "ok")])
        camera = images.width.astype(str) + "x" + images.height.astype(str)
        two_valued = [_two_valued_label(labels) for labels in images.labels]
        self.label_question = next((_QUESTIONS[name] for name, _ in two_valued if name in _QUESTIONS), None)
        """`any` or `referable`, where that is all that the labels answer."""
        self.images = pd.DataFrame(
            {
                "image_id": images.image_id,
                "patient": pd.factorize(images.patient, sort=True)[0],
                "grade": images.grade.astype("Int8"),
                "two_valued_label": pd.array([value for _, value in two_valued], "Int8"),
                "camera": camera.where(
                    camera.isin(camera.value_counts().index[:MOST_CAMERAS]), "others"
                ).astype("category"),
                "quality": pd.cut(images.quality, [-1, *QUALITY_BANDS.values()], labels=list(QUALITY_BANDS)),
            }
        )
        columns = ["image_id", "model", "predicted", "truth", "correct", "disease_score"]
        self.cases = (
            run.table("predictions", columns=columns).astype({"correct": "boolean"}).merge(self.images)
        )

    def read(self, table: Table, columns: Sequence[str] | None = None, **equal: Any) -> pd.DataFrame:
        """The rows in which each column of `equal` has that value."""
        filters = [(column, "==", value) for column, value in equal.items()] or None
        wanted = columns and ["image_id", "model", *columns]
        pa.default_memory_pool().release_unused()  # or Arrow keeps each earlier group's buffers
        rows = self.run.table(
            table.name, columns=wanted, filters=filters, use_threads=False, pre_buffer=False
        )
        return rows.merge(self.cases, on=["image_id", "model"])

    def groups[Key](self, table: Table, key: type[Key], **equal: Any) -> Iterator[tuple[Key, pd.DataFrame]]:
        """The rows by the fields of the TypedDict `key`, holding one model's at a time."""
        fields = list(key.__annotations__)
        for model in self.run.settings["models"]:
            for _, rows in self.read(table, model=model, **equal).groupby(fields, sort=False):
                yield rows.head(1)[fields].to_dict("records")[0], rows
