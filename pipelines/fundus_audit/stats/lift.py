"""How far each measure stands above its chance level, over a cohort."""

from typing import Any

import numpy as np
import pandas as pd

from fundus_audit.scoring.measures import MEASURES
from fundus_audit.stats.bootstrap import bootstrap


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
