"""An audit's summary as flat tables, for a paper or a notebook."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

_KEY = ("model", "method", "region", "mask_source")
_CHECKS = ("reliance", "controls", "curves", "convergence")
_VERDICT = ("tests", "explained", "model_differences", "subgroups", "confounders")
_FLAT = (*_VERDICT, *_CHECKS, "lesion_sizes", "clinical", "localisation", "agreement", "comparisons")
_LIFT = [*_KEY, "measure", "photographs", "mean", "chance", "lift", "lift_low", "lift_high", "verdict"]


def export_tables(summary: Mapping[str, Any]) -> dict[str, pd.DataFrame]:
    """An estimate becomes three columns: NAME, NAME_low and NAME_high."""
    regions = [({name: row[name] for name in _KEY}, row) for row in summary["regions"]]
    rows = {
        "lift": [
            key | {"measure": measure, "photographs": row["photographs"]} | figures
            for key, row in regions
            for measure, figures in row["measures"].items()
        ],
        "hits": [key | cell for key, row in regions for cell in row["hits"]],
        "breakdowns": [
            key | {"by": stratum, "level": level} | figures
            for key, row in regions
            for stratum, levels in row.get("by", {}).items()
            for level, figures in levels.items()
        ],
    } | {name: summary[name] for name in _FLAT}
    tables = {
        name: pd.json_normalize(each, sep="_").rename(columns=lambda column: column.removesuffix("_value"))
        for name, each in rows.items()
    }
    return tables | {"lift": tables["lift"].reindex(columns=_LIFT)}
