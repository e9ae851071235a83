"""Intervals that resample patients, because one patient's two eyes are not independent."""

import warnings
from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse, special

RESAMPLES = 1000
FEWEST_PATIENTS = 5

Verdict = Literal["above chance", "below chance", "cannot tell"]


class Estimate(NamedTuple):
    """A figure with its 95% interval. None is undefined."""

    value: float | None
    low: float | None
    high: float | None

    def against(self, chance: float) -> Verdict:
        if (
            self.low is None
            or self.high is None
            or (self.low <= chance + 1e-6 and self.high >= chance - 1e-6)
        ):
            return "cannot tell"
        return "above chance" if self.low > chance else "below chance"


def bootstrap(
    terms: np.ndarray, patients: np.ndarray, statistics: Callable[[np.ndarray], np.ndarray], seed: int = 0
) -> list[Estimate]:
    """Estimate figures that are functions of sums over photographs.

    `terms` is (photographs, k), dense or sparse. `statistics` maps sums (draws, k) to figures (draws, m),
    NaN where undefined. There is no interval with under FEWEST_PATIENTS, or if 5% of draws are undefined.
    """
    codes, names = pd.factorize(patients, sort=True)
    count = len(names)
    membership = sparse.csr_array((np.ones(len(codes)), (codes, np.arange(len(codes)))), (count, len(codes)))
    by_patient = membership @ terms
    random = np.random.default_rng(seed)
    sums = [np.ones(count) @ by_patient]
    if count >= FEWEST_PATIENTS:
        sums += [
            np.bincount(random.integers(count, size=count), minlength=count) @ by_patient
            for _ in range(RESAMPLES)
        ]
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        figures = statistics(np.array(sums))
        figures[~np.isfinite(figures)] = np.nan
        # Plain percentiles are too narrow for few patients. These are Hesterberg's expanded ones.
        tail = (
            special.ndtr(np.sqrt(count / (count - 1)) * special.stdtrit(count - 1, 0.025)) if count > 1 else 0
        )
        bounds = np.nanquantile(figures, [tail, 1 - tail], axis=0)
    bounds[:, (count < FEWEST_PATIENTS) | (np.isnan(figures).mean(axis=0) > 0.05)] = np.nan
    columns = np.vstack([figures[0], bounds]).T.tolist()
    return [Estimate(*(None if np.isnan(number) else number for number in column)) for column in columns]
