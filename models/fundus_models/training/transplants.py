"""Copy single lesions into another eye, so that neither its camera nor its other lesions give them away."""

from collections.abc import Iterator, Sequence
from itertools import islice

import cv2
import numpy as np

from fundus_models.camera.shot import Shot
from fundus_models.regions import LESIONS
from fundus_models.training.examples import Example

_WINDOW = 0.16  # retina radii; the side of the square that is copied
_DARK = 12  # levels; keeps the ratio steady in a channel that is nearly black
_MOST_TRIES = 20  # in one photograph; about half find room
_DISEASED_AREAS = (8e-4, 8e-3)  # shares of the retina, from a few blots to dozens of lesions


def give_lesions(
    host: Shot, planes: np.ndarray, donors: Sequence[Example], random: np.random.Generator
) -> None:
    """A few, for a segmenter. They are added to the host's `planes`, which have the donors' regions."""
    for lesion in islice(_lesions(donors, random), int(random.integers(1, _MOST_TRIES + 1))):
        transplant(host, planes, *lesion, random)


def make_diseased(host: Shot, donors: Sequence[Example], random: np.random.Generator) -> None:
    """Enough lesions that a grader can see them."""
    wanted = 255 * np.count_nonzero(host.field) * np.exp(random.uniform(*np.log(_DISEASED_AREAS)))
    marked = np.zeros((1, *host.field.shape), np.uint8)
    for pixels, planes, centre in islice(_lesions(donors, random), 10 * _MOST_TRIES):
        transplant(host, marked, pixels, planes.max(axis=0, keepdims=True), centre, random)
        if marked.sum() >= wanted:
            return


def _lesions(
    donors: Sequence[Example], random: np.random.Generator
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Without end, if there are any: a donor's frame, its planes, and a point on one of its lesions."""
    offers = [(d, marks) for d in donors for kind, marks in d.marks.items() if kind in LESIONS and len(marks)]
    while offers:
        donor, marks = offers[random.integers(len(offers))]
        pixels = np.load(donor.plain_path or donor.path, mmap_mode="r")
        yield pixels, np.load(str(donor.masks_path), mmap_mode="r"), random.choice(marks)


def transplant(
    host: Shot,
    planes: np.ndarray,
    donor: np.ndarray,
    donor_planes: np.ndarray,
    centre: np.ndarray,
    random: np.random.Generator,
) -> None:
    """Copy the whole lesions near the donor's `centre` to a random place, changing `host` and `planes`.

    Frames are uint8 (size, size, 3), and their planes uint8 (regions, size, size) coverage.
    """
    side = max(8, round(_WINDOW * host.circle.radius))
    left, top = (centre - side / 2).astype(int).clip(0, len(donor) - side)
    x, y = random.integers(len(donor) - side, size=2)
    source, target = np.s_[top : top + side, left : left + side], np.s_[y : y + side, x : x + side]
    pixels, coverage = donor[source].astype(np.float32) + _DARK, donor_planes[:, *source]
    marked = cv2.dilate((coverage.max(axis=0) > 0).view(np.uint8), None, iterations=2)
    _, blobs = cv2.connectedComponents(marked)
    whole = ~np.isin(blobs, np.r_[0, blobs[0], blobs[-1], blobs[:, 0], blobs[:, -1]])
    if not whole.any() or not host.field[target].all():
        return
    plain, reach = 1 - marked.astype(np.float32), (side // 3 | 1,) * 2
    around = cv2.blur(pixels * plain[..., None], reach) + 1e-3 * pixels.mean(axis=(0, 1))
    background = around / (cv2.blur(plain, reach) + 1e-3)[..., None]
    weight = cv2.blur(whole.astype(np.float32), (3, 3))[..., None] * random.uniform(0.75, 1.15)
    turns = int(random.integers(4))
    ratio = np.rot90(1 + weight * (pixels / background - 1), turns)
    host.pixels[target] = ((host.pixels[target] + np.float32(_DARK)) * ratio - _DARK + 0.5).clip(0, 255)
    planes[:, *target] = np.maximum(planes[:, *target], np.rot90(coverage * whole, turns, (1, 2)))
