"""Recognise a photograph after it has been re-encoded, resized or cropped to its retina.

The fingerprint is the signs of fixed random projections of the vessel pattern (Charikar's SimHash), so
the share of bits in which two fingerprints differ is the angle between their patterns divided by pi.
"""

import base64
import hashlib
from collections.abc import Sequence
from functools import cache

import cv2
import numpy as np

from fundus_models.imaging.photograph import Photograph

_BITS = 1024
_MOST_DIFFERENT = 150  # bits
_CELLS = 40
_SAMPLES = 6  # per cell, each way
_REACH = 0.62  # retina radii: inside the rim, and inside the clipped top and bottom
_PAIRS_AT_ONCE = 200_000


def fingerprint(photograph: Photograph) -> str:
    """172 characters of text."""
    side = _CELLS * _SAMPLES
    x, y, radius = np.multiply(photograph.circle, photograph.pixels.shape[1] / photograph.source_size[0])
    reach = _REACH * radius * np.minimum(1, (photograph.aspect, 1 / photograph.aspect))
    step = 2 * reach / side
    start = step / 2 - reach - 0.5
    centre = cv2.warpAffine(
        photograph.pixels,
        np.array([[step[0], 0, x + start[0]], [0, step[1], y + start[1]]]),
        (side, side),
        flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        borderMode=cv2.BORDER_REPLICATE,
    )
    grey = centre.astype(np.float32) @ np.array([0.3, 0.59, 0.11], np.float32)  # JPEG keeps this best
    cells = cv2.resize(grey, (_CELLS, _CELLS), interpolation=cv2.INTER_AREA)
    detail = cv2.GaussianBlur(cells, (0, 0), 0.8) - cv2.GaussianBlur(cells, (0, 0), 1.8)
    # Without evening out the contrast, the optic disc, which every eye has, would decide most bits.
    energy = cv2.GaussianBlur(detail**2, (0, 0), 2)
    pattern = detail / np.sqrt(energy + 0.3 * np.median(energy) + 1e-6)
    return base64.b64encode(np.packbits(_projections() @ pattern.ravel() > 0).tobytes()).decode()


def matches(a: Sequence[str], b: Sequence[str]) -> list[tuple[int, int]]:
    """The sorted pairs (i, j) for which `a[i]` and `b[j]` show the same photograph.

    Only fingerprints that agree on some run of 16 bits are compared in full. A pair at the limit of
    150 differing bits has such a run 99.5% of the time, and one with under 64 always has.
    """
    first, second = _unpack(a), _unpack(b)
    found: set[tuple[int, int]] = set()
    for own, other in zip(first.view(np.uint16).T, second.view(np.uint16).T, strict=True):
        order = np.argsort(other, kind="stable")
        sizes = np.bincount(other, minlength=2**16)
        counts, starts = sizes[own], (sizes.cumsum() - sizes)[own]
        ends = counts.cumsum()
        for offset in range(0, counts.sum(), _PAIRS_AT_ONCE):
            pairs = np.arange(offset, min(offset + _PAIRS_AT_ONCE, ends[-1]))
            i = np.searchsorted(ends, pairs, side="right")
            j = order[starts[i] + pairs - (ends[i] - counts[i])]
            same = np.bitwise_count(first[i] ^ second[j]).sum(axis=1) <= _MOST_DIFFERENT
            same[same] = first[i[same]].any(axis=1)  # A featureless picture is nobody's eye.
            found.update(zip(i[same].tolist(), j[same].tolist(), strict=True))
    return sorted(found)


def _unpack(fingerprints: Sequence[str]) -> np.ndarray:
    return np.frombuffer(b"".join(map(base64.b64decode, fingerprints)), np.uint64).reshape(-1, _BITS // 64)


@cache
def _projections() -> np.ndarray:
    """Signs drawn from a hash: bundles keep fingerprints, and NumPy's random streams may change."""
    stream = hashlib.shake_128(b"fundus fingerprint").digest(_BITS * _CELLS**2 // 8)
    return np.unpackbits(np.frombuffer(stream, np.uint8)).reshape(_BITS, -1).astype(np.float32) * 2 - 1
