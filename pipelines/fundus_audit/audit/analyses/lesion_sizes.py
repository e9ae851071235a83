"""Whether a map misses small lesions."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fundus_audit.audit.run_tables import ByMapAndSource, RunTables, are_false_marks
from fundus_audit.datasets.mask_references import Points
from fundus_audit.datasets.record import ImageRecord
from fundus_audit.engine.tables import INTEGER, NUMBER, TEXT, Table
from fundus_audit.measures.bootstrap import Estimate, ratio
from fundus_audit.measures.lesions import Lesions
from fundus_audit.measures.lift import SHARE, ShareLift, share_lift
from fundus_audit.measures.scorer import RankedHeatmap
from fundus_models.regions import LESIONS

TABLE = Table(
    "lesion_sizes",
    **dict.fromkeys(("model", "method", "mask_source", "lesion_size"), TEXT),
    lesions=INTEGER,
    **dict.fromkeys((*SHARE, "missed", "missed_chance"), NUMBER),
)
SIZES = {"under 125 µm": 125, "125 to 500 µm": 500, "over 500 µm": np.inf}  # the diameter of an equal circle


def have_sizes(record: ImageRecord, mask_source: str) -> bool:
    """A clicked point is drawn as a disc of a fixed size, which says nothing of the lesion's."""
    clicked = any(isinstance(mask, Points) for region, mask in record.masks.items() if region in LESIONS)
    return mask_source != "expert" or not clicked


def rows(lesions: Lesions, ranked: RankedHeatmap) -> Iterator[dict[str, Any]]:
    """`missed` adds up the share of each lesion that is not highlighted."""
    if (highlighted := ranked.highlighted) is None:
        return
    shares = lesions.total(ranked.shares)
    missed = lesions.total(~highlighted) / lesions.areas
    sizes = np.searchsorted(list(SIZES.values()), lesions.diameters)
    for index, size in enumerate(SIZES):
        own = sizes == index
        if own.any():
            yield {
                "lesion_size": size,
                "lesions": own.sum(),
                "attribution_share": shares[own].sum(),
                "attribution_share_chance": lesions.areas[own].sum() / len(highlighted),
                "missed": missed[own].sum(),
                "missed_chance": own.sum() * (1 - np.count_nonzero(highlighted) / len(highlighted)),
            }


class BySize(ByMapAndSource):
    lesion_size: str


class SizeSummary(BySize, ShareLift):
    lesions: int
    missed: Estimate
    missed_chance: float


def summarise(tables: RunTables) -> list[SizeSummary]:
    summaries = []
    for key, every in tables.groups(TABLE, BySize):
        if len(found := every[~are_false_marks(every, key["mask_source"])]):
            summary = SizeSummary(
                **key,
                **share_lift(found, tables.seed),
                lesions=int(found.lesions.sum()),
                missed=ratio(found, "missed", "lesions", tables.seed),
                missed_chance=found.missed_chance.sum() / found.lesions.sum(),
            )
            summaries.append(summary)
    return sorted(summaries, key=lambda row: (row["method"], row["mask_source"], SIZES[row["lesion_size"]]))
