"""The ocular-components paper's agreement between models: the IoU of their maps within each region."""

from collections.abc import Iterator, Mapping
from itertools import combinations
from typing import Any

from fundus_audit.audit.analyses.attribution import GROUP
from fundus_audit.audit.run_tables import ByMapAndRegion, RunTables
from fundus_audit.engine.tables import NUMBER, TEXT, Table
from fundus_audit.measures.bootstrap import Estimate, ratio
from fundus_audit.measures.scorer import Footprint, RankedHeatmap, Scorer

TABLE = Table("agreement", **dict.fromkeys((*GROUP, "other_model"), TEXT), iou=NUMBER, iou_chance=NUMBER)
_REGIONS = ("lesions", "OD", "vessels", "other")


def rows(scorer: Scorer, maps: Mapping[tuple[str, str], RankedHeatmap]) -> Iterator[dict[str, Any]]:
    """`maps` is by model and method. Chance is the IoU of independent maps with the same areas."""
    for ((model, method), first), ((other, other_method), second) in combinations(maps.items(), 2):
        if method != other_method or first.highlighted is None or second.highlighted is None:
            continue
        places: dict[tuple[str, str], Any] = {("retina", "derived"): slice(None)}
        for region, footprint in scorer.footprints.items():
            if region.name in _REGIONS and isinstance(footprint, Footprint):
                places[region] = footprint.pixels[footprint.coverage >= min(0.5, footprint.coverage.max())]
        for (name, source), where in places.items():
            row = {
                "model": model,
                "other_model": other,
                "method": method,
                "region": name,
                "mask_source": source,
            }
            one, another = first.highlighted[where], second.highlighted[where]
            a, b, both = one.mean(), another.mean(), (one & another).mean()
            yield (
                row | {"iou": both / (a + b - both), "iou_chance": a * b / (a + b - a * b)} if a or b else row
            )


class ByPair(ByMapAndRegion):
    other_model: str


class Agreement(ByPair):
    iou: Estimate
    iou_chance: float


def summarise(tables: RunTables) -> Iterator[Agreement]:
    for key, found in tables.groups(TABLE, ByPair):
        if len(defined := found.dropna(subset="iou")):
            iou = ratio(defined, "iou", seed=tables.seed)
            yield Agreement(**key, iou=iou, iou_chance=defined.iou_chance.mean())
