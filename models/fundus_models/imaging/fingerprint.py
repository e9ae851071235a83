"""Recognise a photograph after it has been re-encoded, resized or cropped to its retina.

The fingerprint is the signs of fixed random projections of the vessel pattern (Charikar's SimHash), so
the share of bits in which two fingerprints differ is the angle between their patterns divided by pi.
A 6x6 grid of mean brightness then tells a poor copy from a second shot of the same eye.
"""

import base64
import hashlib
from collections.abc import Sequence
from functools import cache

import cv2
import numpy as np

from fundus_models.errors import InputError
from fundus_models.imaging.photograph import Photograph

_BITS = 1024
_SURELY_SAME, _POSSIBLY_SAME = 60, 170  # differing bits
_SHADES, _SHADE_TOLERANCE = 6, 1.3  # cells each way; mean difference in grey levels
_CELLS = 40
_SAMPLES = 6  # per cell, each way
_REACH = 0.62  # retina radii: inside the rim, and inside the clipped top and bottom
_PAIRS_AT_ONCE = 200_000


def fingerprint(photograph: Photograph) -> str:
    """220 characters of text."""
    side = _CELLS * _SAMPLES
    circle = photograph.circle.scaled(photograph.pixels.shape[1] / photograph.source_size[0])
    reach = _REACH * circle.radii
    step = 2 * reach / side
    start = step / 2 - reach - 0.5
    centre = cv2.warpAffine(
        photograph.pixels,
        np.array([[step[0], 0, circle.x + start[0]], [0, step[1], circle.y + start[1]]]),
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
    bits = np.packbits(_projections() @ pattern.ravel() > 0)
    shades = cv2.resize(grey, (_SHADES, _SHADES), interpolation=cv2.INTER_AREA).round().astype(np.uint8)
    return base64.b64encode(bits.tobytes() + shades.tobytes()).decode()


def matches(a: Sequence[str], b: Sequence[str]) -> list[tuple[int, int]]:
    """The sorted pairs (i, j) for which `a[i]` and `b[j]` show the same photograph.

    Only fingerprints that agree on some run of 16 bits are compared in full. A pair with under 64
    differing bits always has such a run, and one at the limit of 170 has it 97% of the time.
    """
    (first, first_shades), (second, second_shades) = _unpack(a), _unpack(b)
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
            differing = np.bitwise_count(first[i] ^ second[j]).sum(axis=1)
            i, j, differing = (column[differing <= _POSSIBLY_SAME] for column in (i, j, differing))
            lit_alike = np.abs(first_shades[i] - second_shades[j]).mean(axis=1) <= _SHADE_TOLERANCE
            same = lit_alike | (differing <= _SURELY_SAME)
            found.update(zip(i[same].tolist(), j[same].tolist(), strict=True))
    return sorted(found)


def _unpack(fingerprints: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """The bits as uint64 (n, 16), and the shades as int16 (n, 36)."""
    packed = np.frombuffer(b"".join(map(base64.b64decode, fingerprints)), np.uint8)
    if len(packed) != len(fingerprints) * (_BITS // 8 + _SHADES**2):
        raise InputError("A model's fingerprints are damaged or from another version. Save it again.")
    bits, shades = np.hsplit(packed.reshape(len(fingerprints), _BITS // 8 + _SHADES**2), [_BITS // 8])
    return bits.copy().view(np.uint64), shades.astype(np.int16)


@cache
def _projections() -> np.ndarray:
    """Signs drawn from a hash: bundles keep fingerprints, and NumPy's random streams may change."""
    stream = hashlib.shake_128(b"fundus fingerprint").digest(_BITS * _CELLS**2 // 8)
    return np.unpackbits(np.frombuffer(stream, np.uint8)).reshape(_BITS, -1).astype(np.float32) * 2 - 1
