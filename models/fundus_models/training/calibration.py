"""Choose a segmenter's thresholds, and make its probabilities mean what they say, on validation data."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy import special
from sklearn.linear_model import LogisticRegression

from fundus_models.pixel_counts import PixelCounts

_SUREST = 1 - 2**-12  # stands for the float16 value 1, whose log-odds are infinite
_FAINTEST = 1e-3  # Pixels below this are nearly all of them, and say nothing of the marks.


@dataclass
class RegionTally:
    """What validation has seen of one region."""

    counts: PixelCounts = field(default_factory=PixelCounts)
    healthy_peaks: list[float] = field(default_factory=list)
    """The highest probability in each photograph that has no lesion at all."""

    def __add__(self, other: "RegionTally") -> "RegionTally":
        return RegionTally(self.counts + other.counts, self.healthy_peaks + other.healthy_peaks)

    def threshold(self, clean_share: float) -> float:
        """That of the best Dice, raised if need be until this share of the healthy eyes has no mark."""
        best = self.counts.best_threshold()
        if not (clean_share and self.healthy_peaks):
            return best
        peak = np.float16(np.quantile(self.healthy_peaks, clean_share, method="inverted_cdf"))
        return max(best, float(np.nextafter(peak, np.float16(1))))


class Rescaling(NamedTuple):
    """Platt's scaling: the log-odds become `slope` times themselves, plus `offset`."""

    slope: float = 1
    offset: float = 0

    @classmethod
    def fitted(cls, counts: PixelCounts) -> "Rescaling":
        """No change, if the network is too poor for a rising curve to fit."""
        levels, marked, unmarked = counts.from_level(_FAINTEST)
        if not (marked.any() and unmarked.any()):
            return cls()
        model = LogisticRegression(alpha=1e-6).fit(
            np.tile(_log_odds(levels), 2)[:, None], np.repeat([1, 0], len(levels)), np.r_[marked, unmarked]
        )
        slope, offset = model.coef_.item(), model.intercept_.item()
        return cls(slope, offset) if slope > 0 else cls()

    def __call__(self, probability: float) -> float:
        return float(special.expit(self.slope * _log_odds(probability) + self.offset))


def _log_odds(probability: float | np.ndarray) -> np.ndarray:
    return special.logit(np.minimum(probability, _SUREST))
