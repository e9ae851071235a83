"""Compare two analyses of the same photographs: two models, two methods, or expert and predicted masks."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import combinations
from typing import Any

import pandas as pd

from fundus_audit.audit.tabulated import Tabulated
from fundus_audit.stats.bootstrap import ratio
from fundus_audit.stats.grading import agreement
from fundus_audit.stats.lift import SHARE, paired_lifts
from fundus_models.regions import MARKABLE

_ACROSS_MAPS = ("lesions", "OD", "rim")


def paired(tables: Tabulated, groups: Sequence[Mapping[str, str]]) -> list[dict[str, Any]]:
    """For groups of scores that differ in one thing: the difference in lift, and the kappa of their hits."""

    @lru_cache(maxsize=2)
    def scores(index: int) -> pd.DataFrame:
        return tables.read("scores", [*SHARE, "hit"], **groups[index]).dropna(subset="hit")

    found = []
    for (i, first), (j, second) in combinations(enumerate(groups), 2):
        differing = [name for name in first if first[name] != second[name]]
        regions = (*MARKABLE, "lesions") if differing == ["mask_source"] else _ACROSS_MAPS
        if len(differing) > 1 or differing == ["region"] or first["region"] not in regions:
            continue
        both = scores(i)[["image_id", "patient", "hit"]].merge(scores(j)[["image_id", "hit"]], on="image_id")
        if len(both):
            hits = (both[["hit_x", "hit_y"]].to_numpy() >= 0.5).astype(int)
            kappa = agreement(hits[:, 0], hits[:, 1], 2).estimate(both.patient.to_numpy(), tables.seed)[
                "kappa"
            ]
            key = {**first, "between": differing[0], "other": second[differing[0]]}
            found.append(key | paired_lifts(scores(i), scores(j), tables.seed) | {"hit_kappa": kappa})
    return found


def map_agreement(tables: Tabulated) -> list[dict[str, Any]]:
    """The ocular-components paper's agreement between models: the IoU of their maps within each region."""
    return [
        key | {"iou": ratio(defined, "iou", seed=tables.seed), "iou_chance": defined.iou_chance.mean()}
        for key, rows in tables.groups("agreement", "other_model", "method", "region", "mask_source")
        if len(defined := rows[rows.iou.notna()])
    ]
