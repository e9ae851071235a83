"""Move regions at random, to find what a measure or a removal gives by chance."""

import hashlib

import cv2
import numpy as np

DISPLACEMENTS = 32
_MOST_PIXELS = 512
_ATTEMPTS = 40


def photograph_random(seed: int, image_id: str, purpose: int = 0) -> np.random.Generator:
    """The same draws for a photograph, whichever worker has it and in whatever order."""
    return np.random.default_rng([seed, purpose, *hashlib.blake2b(image_id.encode(), digest_size=8).digest()])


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
        moved = self._slots.take(cells + slides[:, None])
        rows, columns = np.nonzero(moved < 0)
        while len(rows):
            landed = self._slots[cells[columns] + random.integers(self._length, size=DISPLACEMENTS)[rows]]
            moved[rows, columns] = landed
            rows, columns = rows[landed < 0], columns[landed < 0]
        return moved


def matched_control(hole: np.ndarray, free: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """A boolean mask within `free` with the area of `hole`, made of turned and shifted copies of it.

    What falls outside `free` is made up from further copies. With too little room, it is smaller.
    """
    size, wanted = hole.shape[::-1], np.count_nonzero(hole)
    moments = cv2.moments(hole.view(np.uint8))
    centre = np.divide([moments["m10"], moments["m01"]], wanted)
    spread = np.sqrt((moments["mu20"] + moments["mu02"]) / wanted) / len(hole)
    places, taken = np.argwhere(free)[:, ::-1], np.zeros_like(hole)
    for _ in range(_ATTEMPTS if len(places) else 0):
        # A compact region may go anywhere. One that spans the retina is moved less, so that it stays on it.
        shift = (places[random.integers(len(places))] - centre) * max(0.3, 1 - 2.5 * spread)
        motion = cv2.getRotationMatrix2D(centre.tolist(), random.uniform(0, 360), 1)
        motion[:, 2] += shift
        moved = cv2.warpAffine(hole.view(np.uint8), motion, size, flags=cv2.INTER_NEAREST).view(bool)
        gained = np.flatnonzero(moved & free & ~taken)[:: random.choice([-1, 1])][:wanted]
        taken.flat[gained] = True
        wanted -= len(gained)
        if not wanted:
            break
    return taken
