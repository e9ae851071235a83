"""How far each measure stands above its chance level, over a cohort."""

from typing import Any

import numpy as np
import pandas as pd

from fundus_audit.scoring.measures import MEASURES
from fundus_audit.stats.bootstrap import Estimate, bootstrap, ratio

SHARE = ("attribution_share", "attribution_share_chance")


def summarise_scores(scores: pd.DataFrame, seed: int = 0) -> dict[str, Any]:
    """Rows of scores.parquet for one model, method, region and mask source, with a `patient` column.

    The lift is the mean over the mean chance level. A mean of each photograph's ratio would be ruled by
    those with the tiniest masks.
    """
    scored = scores[scores.status == "ok"]
    measures = [name for name in MEASURES if scored[name].notna().any()]
    values, chances = (
        scored[[name + suffix for name in measures]].to_numpy(float) for suffix in ("", "_chance")
    )

    def lifts(sums: np.ndarray) -> np.ndarray:
        return sums[:, : len(measures)] / sums[:, len(measures) :]

    estimates = (
        bootstrap(np.nan_to_num(np.c_[values, chances]), scored.patient.to_numpy(), lifts, seed)
        if measures
        else []
    )
    return {
        "photographs": len(scored),
        "patients": scored.patient.nunique(),
        "statuses": {
            str(status): int(count) for status, count in scores.status.value_counts().items() if count
        },
        "measures": {
            name: {
                "mean": float(np.nanmean(values[:, column])),
                "chance": float(np.nanmean(chances[:, column])),
                "lift": lift._asdict(),
                "verdict": lift.against(1),
            }
            for column, (name, lift) in enumerate(zip(measures, estimates, strict=True))
        },
    }


def share_lift(scores: pd.DataFrame, seed: int = 0) -> dict[str, Any]:
    """The lift of `attribution_share` alone, for rows that all have one."""
    lift = ratio(scores, *SHARE, seed)
    return {"photographs": len(scores), "lift": lift, "verdict": Estimate(**lift).against(1)}


def paired_lifts(first: pd.DataFrame, second: pd.DataFrame, seed: int = 0) -> dict[str, Any]:
    """Two lifts and their difference, on the photographs that have a share in both."""
    both = first[["image_id", "patient", *SHARE]].merge(second[["image_id", *SHARE]], on="image_id")
    both = both.dropna()

    def figures(sums: np.ndarray) -> np.ndarray:
        lifts = sums[:, ::2] / sums[:, 1::2]
        return np.c_[lifts, lifts[:, 0] - lifts[:, 1]]

    estimates = bootstrap(both.iloc[:, 2:].to_numpy(float), both.patient.to_numpy(), figures, seed)
    named = {
        name: each._asdict() for name, each in zip(("first", "second", "difference"), estimates, strict=True)
    }
    return {"photographs": len(both), **named, "verdict": estimates[2].against(0)}
