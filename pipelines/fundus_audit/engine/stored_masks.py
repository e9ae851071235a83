"""Masks as rows of masks.parquet: a PNG, and its place on the photograph."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import cv2
import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq

from fundus_audit.datasets.record import ImageRecord
from fundus_audit.engine.folder import RunFolder
from fundus_audit.engine.tables import BYTES, EXTENT, NUMBER, TEXT, Table
from fundus_models.errors import InputError
from fundus_models.imaging.geometry import Box
from fundus_models.imaging.placed import PlacedMap
from fundus_models.storage import as_typed

MASKS = Table("masks", 256, region=TEXT, mask_source=TEXT, **EXTENT, area_share=NUMBER, png=BYTES)


def encode_mask(mask: np.ndarray) -> bytes:
    options = [cv2.IMWRITE_PNG_BILEVEL, 1, cv2.IMWRITE_PNG_COMPRESSION, 3]
    return cv2.imencode(".png", mask.view(np.uint8), options)[1].tobytes()


def decode_mask(png: bytes) -> np.ndarray:
    return cv2.imdecode(np.frombuffer(png, np.uint8), cv2.IMREAD_GRAYSCALE)


def mask_row(mask: PlacedMap) -> dict[str, Any]:
    """Coverage in 0..1, unlike a boolean mask, is kept to 8 bits."""
    if mask.values.dtype == bool:
        return {"png": encode_mask(mask.values), **mask.extent._asdict()}
    png = cv2.imencode(".png", cv2.convertScaleAbs(mask.values, alpha=255))[1].tobytes()
    return {"png": png, **mask.extent._asdict()}


def read_coverage(row: Mapping[str, Any]) -> PlacedMap:
    return PlacedMap(decode_mask(row["png"]) / np.float32(255), Box(*(row[edge] for edge in Box._fields)))


def read_mask(row: Mapping[str, Any]) -> PlacedMap:
    return PlacedMap(decode_mask(row["png"]) > 0, Box(*(row[edge] for edge in Box._fields)))


@dataclass(frozen=True, slots=True)
class StoredMasks:
    """Where a `segment` run keeps one photograph's masks. Workers read them for themselves."""

    path: str
    modified: int
    row_groups: tuple[int, ...]
    image_id: str
    fingerprint: str

    def read(self) -> dict[str, PlacedMap]:
        rows = _open(self.path, self.modified).read_row_groups(self.row_groups, use_threads=False)
        return {
            row["region"]: read_mask(row)
            for row in rows.filter(pc.field("image_id") == self.image_id).to_pylist()
        }


def find_stored_masks(run: RunFolder, records: Sequence[ImageRecord]) -> list[StoredMasks | None]:
    """One entry per record, matched by path or else by id. None where segmenting it failed."""
    if run.command != "segment":
        raise InputError(f"{run.path} is a run of `{run.command}`, not of `segment`.")
    images = run.table("images", columns=["image_id", "path", "fingerprint"]).fillna("")
    known = {key: row for row in images.itertuples() for key in (row.image_id, row.path)}
    found = [known.get(as_typed(record.path)) or known.get(record.image_id) for record in records]
    if missing := [record.image_id for record, row in zip(records, found, strict=True) if row is None]:
        raise InputError(
            f"{run.path} has no masks for {len(missing):,} of the photographs, such as {missing[0]}. "
            "Run `segment` on all of them, or give a segmenter instead."
        )
    path = run.path.resolve() / "masks.parquet"
    file, groups = pq.ParquetFile(path), defaultdict(list)
    for group in range(file.num_row_groups):
        for image_id in file.read_row_group(group, ["image_id"])["image_id"].unique().to_pylist():
            groups[image_id].append(group)
    modified = path.stat().st_mtime_ns
    return [
        StoredMasks(str(path), modified, tuple(groups[row.image_id]), row.image_id, row.fingerprint)
        if row and row.image_id in groups
        else None
        for row in found
    ]


@lru_cache(maxsize=1)
def _open(path: str, modified: int) -> pq.ParquetFile:
    return pq.ParquetFile(path)
