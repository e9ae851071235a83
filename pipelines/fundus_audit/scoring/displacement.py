"""Move regions at random against a map, to find what a measure gives by chance."""

import numpy as np

DISPLACEMENTS = 32
_MOST_PIXELS = 512


def thin(pixels: np.ndarray, coverage: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """An even sample of a large region's pixels, with their coverage scaled to keep its area."""
    if len(pixels) <= _MOST_PIXELS:
        return pixels, coverage
    # Golden-ratio steps cannot fall into step with the length of the region's rows.
    chosen = np.sort((np.arange(_MOST_PIXELS) * 0.6180339887498949 % 1 * len(pixels)).astype(int))
    return pixels[chosen], coverage[chosen] * (coverage.sum() / coverage[chosen].sum())


class Displacer:
    """Slides pixels together across the frame, wrapping at its edges.

    Those that land off the retina slide again, together, until they are on it. So every pixel ends anywhere
    on the retina with equal probability, while a region keeps its shape in a few rigid pieces.
    """

    def __init__(self, retina: np.ndarray, random: np.random.Generator) -> None:
        inside = np.flatnonzero(retina)
        self._cells = (inside - inside[0]).astype(np.int32)
        self._length = int(self._cells[-1]) + 1
        slots = np.full(self._length, -1, np.int32)
        slots[self._cells] = np.arange(len(inside))
        self._slots = np.tile(slots, 2)
        self._seed = random.integers(2**62)

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        """For (m,) positions among the retina's pixels, their (DISPLACEMENTS, m) new positions."""
        random = np.random.default_rng(self._seed)
        cells = self._cells[pixels]
        # One first slide from each band of the frame, which steadies the mean.
        slides = (
            (np.arange(DISPLACEMENTS) + random.random(DISPLACEMENTS)) * self._length / DISPLACEMENTS
        ).astype(int)
        moved = self._slots[cells + slides[:, None]]
        rows, columns = np.nonzero(moved < 0)
        while len(rows):
            landed = self._slots[cells[columns] + random.integers(self._length, size=DISPLACEMENTS)[rows]]
            moved[rows, columns] = landed
            rows, columns = rows[landed < 0], columns[landed < 0]
        return moved
