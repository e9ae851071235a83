"""Pixel-level precision and recall over any number of photographs, in constant memory."""

from dataclasses import dataclass, field

import numpy as np

# Every float16 from 0 to 1. Their bit patterns count up from zero, so a pattern is its value's bin.
_LEVELS = np.arange(np.float16(1).view(np.uint16) + 1, dtype=np.uint16).view(np.float16).astype(float)


@dataclass
class PixelCounts:
    """How many pixels, and how many marked pixels, were given each float16 probability."""

    pixels: np.ndarray = field(default_factory=lambda: np.zeros(len(_LEVELS)))
    marked: np.ndarray = field(default_factory=lambda: np.zeros(len(_LEVELS)))

    @classmethod
    def of(cls, probability: np.ndarray, truth: np.ndarray) -> "PixelCounts":
        """`probability` in 0..1; `truth` of the same shape, boolean or coverage in 0..1."""
        bins = np.asarray(probability, np.float16).view(np.uint16).ravel()
        where = np.flatnonzero(truth)
        return cls(
            np.bincount(bins, minlength=len(_LEVELS)).astype(float),
            np.bincount(bins[where], truth.ravel()[where], len(_LEVELS)),
        )

    def __add__(self, other: "PixelCounts") -> "PixelCounts":
        return PixelCounts(self.pixels + other.pixels, self.marked + other.marked)

    @property
    def highest(self) -> float:
        return float(_LEVELS[np.flatnonzero(self.pixels)[-1]])

    def at(self, thresholds: float | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The numbers of true positives and of all positives, for probability >= threshold."""
        first = np.searchsorted(_LEVELS, thresholds)
        return self.marked[::-1].cumsum()[::-1][first], self.pixels[::-1].cumsum()[::-1][first]

    def from_level(self, least: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each probability from `least` up, with its numbers of marked and of unmarked pixels."""
        kept = least <= _LEVELS
        return _LEVELS[kept], self.marked[kept], (self.pixels - self.marked)[kept]

    def average_precision(self) -> float:
        true, positive = self.at(_LEVELS)
        return float(self.marked @ (true / np.maximum(positive, 1)) / true[0])

    def eleven_threshold_aupr(self) -> float:
        """The trapezoid area through thresholds 0, 0.1, ... 1, as in papers on IDRiD."""
        true, positive = self.at(np.linspace(0, 1, 11))
        precision = np.divide(true, positive, out=np.ones(11), where=positive > 0)
        return float(-np.trapezoid(np.r_[precision, 1], np.r_[true / true[0], 0]))

    def dice(self, thresholds: float | np.ndarray) -> np.ndarray:
        true, positive = self.at(thresholds)
        return 2 * true / (positive + self.marked.sum())

    def best_threshold(self) -> float:
        candidates = np.arange(5, 96) / 100
        return float(candidates[self.dice(candidates).argmax()])
