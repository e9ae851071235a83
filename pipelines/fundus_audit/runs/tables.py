"""The columns of every result table, declared so that a column of nulls keeps its type."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import pyarrow as pa

from fundus_audit.scoring.measures import MEASURES
from fundus_models.imaging.geometry import Circle, Geometry

Tables = dict[str, pa.Table]

_TEXT, _INTEGER, _NUMBER = pa.string(), pa.int32(), pa.float64()
_EXTENT = dict.fromkeys(("left", "top", "right", "bottom"), _NUMBER)
_COUNTS = pa.list_(pa.int64())
_MAP = dict.fromkeys(("model", "method"), _TEXT)
_SHARE = ("attribution_share", "attribution_share_chance")
_SCORES = {
    **dict.fromkeys(("region", "mask_source", "status"), _TEXT),
    **{f"{measure}{suffix}": _NUMBER for measure in MEASURES for suffix in ("", "_chance")},
}

_COLUMNS = {
    "images": {
        **dict.fromkeys(("path", "status", "reason", "patient", "eye", "split"), _TEXT),
        "grade": _INTEGER,
        "labels": pa.map_(_TEXT, _INTEGER),
        **dict.fromkeys(("width", "height"), _INTEGER),
        **dict.fromkeys(("circle_x", "circle_y", "circle_radius", "quality"), _NUMBER),
        "fingerprint": _TEXT,
    },
    "predictions": {
        "model": _TEXT,
        "predicted": _INTEGER,
        "predicted_label": _TEXT,
        "confidence": _NUMBER,
        "probabilities": pa.list_(_NUMBER),
        "outputs": pa.list_(_NUMBER),
        "disease_score": _NUMBER,
        "truth": _INTEGER,
        "correct": pa.bool_(),
        "in_training": pa.bool_(),
    },
    "scores": {**_MAP, **_SCORES, "completeness_gap": _NUMBER},
    "controls": {**_MAP, "control": _TEXT, **_SCORES},
    "lesion_sizes": {
        **_MAP,
        **dict.fromkeys(("mask_source", "lesion_size"), _TEXT),
        "lesions": _INTEGER,
        **dict.fromkeys((*_SHARE, "missed", "missed_chance"), _NUMBER),
    },
    "clinical": {**_MAP, "mask_source": _TEXT, "supported_grade": _INTEGER, **dict.fromkeys(_SHARE, _NUMBER)},
    "agreement": {
        **_MAP,
        **dict.fromkeys(("other_model", "region", "mask_source"), _TEXT),
        **dict.fromkeys(("iou", "iou_chance"), _NUMBER),
    },
    "boxes": {"model": _TEXT, "rank": _INTEGER, "evidence": _NUMBER, **_EXTENT},
    "localisation": {
        **dict.fromkeys(("model", "mask_source"), _TEXT),
        **dict.fromkeys(("boxes", "hits", "lesions", "lesions_found"), _INTEGER),
        "hits_chance": _NUMBER,
    },
    "curves": {
        **_MAP,
        **dict.fromkeys(("deletion", "deletion_random", "insertion", "insertion_random"), pa.list_(_NUMBER)),
    },
    "interventions": {
        **dict.fromkeys(("model", "region", "mask_source", "status"), _TEXT),
        **dict.fromkeys(("area_share", "change"), _NUMBER),
        "control_changes": pa.list_(_NUMBER),
    },
    "heatmaps": {
        **dict.fromkeys(("model", "method", "target"), _TEXT),
        **dict.fromkeys(("height", "width"), _INTEGER),
        **_EXTENT,
        "values": pa.binary(),
    },
    "previews": {"jpeg": pa.binary()},
    "masks": {"region": _TEXT, "mask_source": _TEXT, **_EXTENT, "area_share": _NUMBER, "png": pa.binary()},
    "overlaps": {
        "region": _TEXT,
        **dict.fromkeys(("reference_pixels", "predicted_pixels", "shared_pixels", "pixels"), pa.int64()),
        **dict.fromkeys(
            ("reference_lesions", "found_lesions", "predicted_lesions", "true_lesions"), _INTEGER
        ),
        "confused_with": pa.map_(_TEXT, _INTEGER),
        **dict.fromkeys(("levels", "pixels_at_level", "marked_at_level"), _COUNTS),
    },
}
SCHEMAS = {name: pa.schema({"image_id": _TEXT} | columns) for name, columns in _COLUMNS.items()}


class Rows:
    """Collects rows for several tables. A column that a row leaves out, or gives as NaN, is null."""

    def __init__(self) -> None:
        self._rows: dict[str, list[Mapping[str, Any]]] = defaultdict(list)

    def add(self, table: str, rows: Iterable[Mapping[str, Any]], **shared: Any) -> None:
        self._rows[table] += [{**shared, **row} for row in rows]

    def tables(self) -> Tables:
        return {
            name: pa.table(
                [
                    pa.array([row.get(c.name) for row in rows], c.type, from_pandas=True)
                    for c in SCHEMAS[name]
                ],
                schema=SCHEMAS[name],
            )
            for name, rows in self._rows.items()
            if rows
        }


def frame_of(image: Mapping[str, Any], size: int) -> Geometry:
    """The square around the retina of a row of images.parquet."""
    circle = Circle(image["circle_x"], image["circle_y"], image["circle_radius"])
    return Geometry.square((int(image["width"]), int(image["height"])), circle, size)
