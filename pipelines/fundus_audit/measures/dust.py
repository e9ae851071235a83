"""Find lens dust: dark spots that stay at the same sensor pixels across one camera's photographs."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image
from scipy.special import bdtrik

from fundus_audit.datasets.record import ImageRecord
from fundus_audit.datasets.splits import shuffle_key
from fundus_models.errors import UnusablePhotograph
from fundus_models.imaging.decode import FORMATS
from fundus_models.imaging.fingerprint import fingerprint, matches
from fundus_models.imaging.geometry import Geometry
from fundus_models.imaging.photograph import load_photograph
from fundus_models.storage import local_file

FEWEST_EYES, MOST_EYES = 16, 64
MOST_SURVEYED, MOST_CAMERAS = 2000, 12
_SIDE = 1072  # pixels along the longer side, a quarter of IDRiD's
_LEVELS = 1000  # per unit of relative brightness; 128 is level with the surroundings
_FAINTEST, _DEEP = 16, 60  # levels
_VESSEL_SHARE = 0.14


class Camera(NamedTuple):
    """Photographs of one size are taken to be one camera's."""

    size: tuple[int, int]
    photographs: int
    median: np.ndarray
    """uint8 (h, w) over the whole photograph: typical brightness against the surroundings."""
    mask: np.ndarray
    spots: list[tuple[float, float, float]]
    """Source x and y, and the share of the light that each takes. The darkest comes first."""


def find_dust(records: Sequence[ImageRecord], skip: Collection[tuple[int, int]] = ()) -> list[Camera]:
    """One entry for each of the commonest cameras that took at least FEWEST_EYES different eyes.

    Photographs of the sizes in `skip` are left alone.
    """
    eyes = {(r.patient, r.eye): r for r in sorted(records, key=lambda r: shuffle_key(r.image_id))}
    surveyed = list(eyes.values())[:MOST_SURVEYED]
    if len(surveyed) < FEWEST_EYES:
        return []
    by_size = defaultdict(list)
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 16)) as pool:
        for record, size in zip(surveyed, pool.map(_stated_size, surveyed), strict=True):
            if size not in skip:
                by_size[size].append(record)
        common = sorted(by_size.values(), key=len, reverse=True)[:MOST_CAMERAS]
        cameras = []
        for group in (group for group in common if len(group) >= FEWEST_EYES):
            views = [view for view in pool.map(_view, group[:MOST_EYES]) if view]
            prints = [view.fingerprint for view in views]
            # In copies of one photograph, the vessels too would stay still.
            repeats = {second for first, second in matches(prints, prints) if first < second}
            for size in sorted({view.size for view in views} - set(skip)):
                planes = [v.plane for index, v in enumerate(views) if v.size == size and index not in repeats]
                if len(planes) >= FEWEST_EYES:
                    cameras.append(_camera(size, planes))
    return cameras


class _View(NamedTuple):
    size: tuple[int, int]
    fingerprint: str
    plane: np.ndarray


def _stated_size(record: ImageRecord) -> tuple[int, int] | None:
    """From the header alone. Files without one that Pillow reads, such as DICOM, are sorted out later."""
    with suppress(Exception), local_file(record.path) as file, Image.open(file, formats=FORMATS) as image:
        return image.size
    return None


def _view(record: ImageRecord) -> _View | None:
    try:
        photograph = load_photograph(record.path, _SIDE * 5 // 8, record.bits)
    except UnusablePhotograph:
        return None
    source = photograph.source_size
    width, height = (round(side * min(1, _SIDE / max(source))) for side in source)
    green = cv2.resize(photograph.pixels[..., 1], (width, height), interpolation=cv2.INTER_AREA)
    green = green.astype(np.float32) + 2
    coarse = cv2.GaussianBlur(
        cv2.resize(green, None, fx=0.25, fy=0.25, interpolation=cv2.INTER_AREA), (0, 0), 3
    )
    relative = cv2.GaussianBlur(green, (0, 0), 1.2) / cv2.resize(coarse, (width, height))
    inside = Geometry.whole(source, photograph.circle, (width, height)).retina(margin=0.03)
    plane = np.where(inside, 128.5 + (relative - 1) * _LEVELS, 128).clip(0, 255).astype(np.uint8)
    return _View(source, fingerprint(photograph), plane)


def _camera(size: tuple[int, int], planes: Sequence[np.ndarray]) -> Camera:
    ordered = np.stack(planes, axis=-1, dtype=np.int16)
    ordered.sort()
    low, middle, high = (ordered[..., len(planes) * quarter // 4].astype(np.float32) for quarter in (1, 2, 3))
    median, lit = middle.astype(np.uint8), high > low
    # The standard error of a median, from the quartiles.
    noise = 0.93 * float(np.median((high - low)[lit])) / np.sqrt(len(planes)) if lit.any() else 0
    threshold = max(_FAINTEST, 4 * noise)
    # Anatomy that often lies in one place darkens the median too. Only dust darkens nearly every photograph.
    depth, least = 128 - middle, 128 - ordered[..., len(planes) * 5 // 6]
    steady = (depth > threshold) & (least > 0.4 * threshold)
    # Dust also comes and goes. A deep spot counts if it is there more often than a vessel could be by chance.
    often = 128 - ordered[..., min(int(bdtrik(1 - 1e-7, len(planes), _VESSEL_SHARE)) + 1, len(planes) - 1)]
    depth = np.where(often > _DEEP / 2, np.maximum(depth, often), depth)
    seeds, mask, spots = steady | (often > _DEEP), np.zeros(median.shape, bool), []
    scale = size[0] / median.shape[1]
    # A spot that lies where vessels often do merges with them, and stands alone only at a deeper level.
    for level in (0.7 * threshold, 2 * _DEEP):
        for blob in _compact_blobs(depth > level, seeds):
            if not (blob & mask).any():
                y, x = (np.argwhere(blob).mean(axis=0) + 0.5) * scale
                spots.append((float(x), float(y), float(depth[blob].max() / _LEVELS)))
                mask |= blob
    return Camera(size, len(planes), median, mask, sorted(spots, key=lambda spot: -spot[2]))


def _compact_blobs(dark: np.ndarray, seeds: np.ndarray) -> Iterator[np.ndarray]:
    """A boolean plane for each small, roundish patch of `dark` that holds a few of the `seeds`."""
    count, blobs, boxes, _ = cv2.connectedComponentsWithStats(dark.view(np.uint8))
    seeded = np.bincount(blobs[seeds & dark], minlength=count) >= 5
    longest, shortest = boxes[:, 2:4].max(axis=1), boxes[:, 2:4].min(axis=1)
    compact = (
        (longest < 0.05 * max(dark.shape)) & (longest < 2.5 * shortest) & (boxes[:, 4] > 0.35 * longest**2)
    )
    return (blobs == number for number in np.flatnonzero(seeded & compact))
