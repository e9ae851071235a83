"""Result tables. Their columns are declared, so that one of nulls keeps its type and a misspelling shows."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from fundus_models.imaging.decode import decode
from fundus_models.imaging.geometry import Box, Circle, Geometry

TEXT, INTEGER, NUMBER, FLAG = pa.string(), pa.int32(), pa.float64(), pa.bool_()
NUMBERS, BYTES = pa.list_(NUMBER), pa.binary()
EXTENT = dict.fromkeys(Box._fields, NUMBER)


class Table:
    """NAME.parquet in a run folder. Large rows, which are read a few at a time, want a small `row_group`."""

    def __init__(self, name: str, row_group: int = 65536, **columns: pa.DataType) -> None:
        self.name, self.file, self.row_group = name, f"{name}.parquet", row_group
        self.columns = {"image_id": TEXT} | columns
        self.schema = pa.schema(self.columns)

    def of(self, rows: Sequence[Mapping[str, Any]]) -> pa.Table:
        """A column that a row leaves out, or gives as NaN, is null."""
        if unknown := set().union(*rows) - self.columns.keys():
            raise KeyError(f"{self.file} has no column {min(unknown)!r}")
        columns = [
            pa.array([row.get(name) for row in rows], kind, from_pandas=True)
            for name, kind in self.columns.items()
        ]
        return pa.Table.from_arrays(columns, schema=self.schema)


IMAGES = Table(
    "images",
    **dict.fromkeys(("path", "status", "reason", "patient", "eye", "split"), TEXT),
    grade=INTEGER,
    labels=pa.map_(TEXT, INTEGER),
    **dict.fromkeys(("width", "height", "cohort_bits"), INTEGER),
    **dict.fromkeys(("circle_x", "circle_y", "circle_radius", "circle_aspect", "quality"), NUMBER),
    **dict.fromkeys(("fingerprint", "stamp"), TEXT),
    **dict.fromkeys(("kept", "sampled"), FLAG),
)


class Rows:
    """One photograph's rows of several tables."""

    def __init__(self, image_id: str) -> None:
        self.image_id = image_id
        self._rows: dict[Table, list[dict[str, Any]]] = defaultdict(list)

    def add(self, table: Table, rows: Iterable[Mapping[str, Any]], **shared: Any) -> None:
        for row in rows:
            self._rows[table].append({"image_id": self.image_id, **shared, **row})

    def tables(self) -> dict[str, pa.Table]:
        """By file name."""
        return {table.file: table.of(rows) for table, rows in self._rows.items()}


def circle_columns(circle: Circle) -> dict[str, float]:
    return {f"circle_{name}": value for name, value in circle._asdict().items()}


def frame_of(image: Mapping[str, Any], size: int) -> Geometry:
    """The square around the retina of a row of images.parquet. Version 0.1.0 took each to be round."""
    aspect = float(image.get("circle_aspect", 1))
    circle = Circle(float(image["circle_x"]), float(image["circle_y"]), float(image["circle_radius"]), aspect)
    return Geometry.square((int(image["width"]), int(image["height"])), circle, size)


def decode_for_frame(image: Mapping[str, Any], frame: Geometry) -> tuple[np.ndarray, tuple[int, int]]:
    """`decode` for a row of images.parquet: at the run's depth, and in enough detail to fill `frame`."""
    at_least = max(*frame.size, round(0.9 * frame.scale.max() * min(frame.source_size)))
    bits = image.get("cohort_bits")
    return decode(image["path"], at_least, int(bits) if bits else None)
