"""Which photographs a reviewer will look for: those at the ends of each ranking, and the surest mistakes."""

from collections.abc import Collection

import pandas as pd

from fundus_audit.audit.cases.table import CaseTable

HIGHEST, MISTAKES = 2, 4  # of each ranking, which also gives its lowest; and of each model
MOST = 160  # photographs; a report has room for about this many


def extremes(table: CaseTable, kept: Collection[str]) -> list[str]:
    """The most wanted first. Of equal photographs, one that is `kept` is taken, which saves work."""
    columns = {column.key: column for column in table.columns}
    tiers: list[list[str]] = [[] for _ in range(HIGHEST + 1)]
    for column in table.columns:
        if column.key.startswith("correct/"):
            confidence = columns[f"confidence/{column.model}"].values
            tiers[0] += _highest(confidence[column.values == "wrong"], MISTAKES, kept)
        elif column.use == "ranking":
            first, *others = _highest(column.values, HIGHEST, kept)
            for tier, image_id in zip(
                tiers, [first, *_highest(-column.values, 1, kept), *others], strict=False
            ):
                tier.append(image_id)
    return list(dict.fromkeys(image_id for tier in tiers for image_id in tier))[:MOST]


def _highest(values: pd.Series, count: int, kept: Collection[str]) -> list[str]:
    top = values.dropna().astype(float).nlargest(count, keep="all")
    rows = pd.DataFrame({"value": top, "kept": top.index.isin(kept)}).sort_index()
    return rows.sort_values(["value", "kept"], ascending=False, kind="stable").index[:count].tolist()
