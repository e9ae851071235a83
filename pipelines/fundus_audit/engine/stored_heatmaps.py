"""Heatmaps as rows of heatmaps.parquet: raw float32 values, and their place on the photograph."""

from collections.abc import Collection
from typing import Any

import numpy as np

from fundus_audit.engine.folder import RunFolder
from fundus_audit.engine.tables import BYTES, EXTENT, INTEGER, TEXT, Table
from fundus_models.imaging.geometry import Box
from fundus_models.imaging.placed import PlacedMap

HEATMAPS = Table(
    "heatmaps",
    256,
    model=TEXT,
    method=TEXT,
    target=TEXT,
    height=INTEGER,
    width=INTEGER,
    **EXTENT,
    values=BYTES,
)


def heatmap_row(heatmap: PlacedMap) -> dict[str, Any]:
    height, width = heatmap.values.shape
    values = heatmap.values.astype("<f4").tobytes()
    return {"height": height, "width": width, "values": values, **heatmap.extent._asdict()}


def read_heatmaps(
    run: RunFolder, image_ids: Collection[str], table: Table = HEATMAPS
) -> dict[tuple[str, str, str], PlacedMap]:
    """The kept maps of these photographs, by image id, model and method."""
    rows = run.rows_of(table.name, image_ids)
    return {
        (row["image_id"], row["model"], row["method"]): PlacedMap(
            np.frombuffer(row["values"], "<f4").reshape(row["height"], row["width"]),
            Box(*(row[edge] for edge in Box._fields)),
        )
        for row in rows.to_dict("records")
    }
