"""Remove a region, and see whether the model's answer moves more than for equal shapes removed elsewhere."""

from collections.abc import Callable, Iterator, Mapping
from functools import reduce
from typing import Any

import cv2
import numpy as np

from fundus_audit.regions.masks import Region
from fundus_models.imaging.geometry import Box, Geometry
from fundus_models.imaging.inpainting import inpaint

# By how much each region is widened, in retina radii, to take its fringe with it.
MARGINS = {"lesions": 0.012, "OD": 0.03, "vessels": 0.004, "rim": 0, "dust": 0.012}
CONTROL_COUNT = 3
_ATTEMPTS = 40

Scores = Callable[[np.ndarray], np.ndarray]
"""From uint8 (n, size, size, 3) frames to (n,) scores."""


def intervene(
    frame: np.ndarray,
    geometry: Geometry,
    regions: Mapping[Region, np.ndarray | None],
    extent: Box,
    scores: Scores,
    random: np.random.Generator,
) -> Iterator[dict[str, Any]]:
    """Rows of interventions.parquet for a frame in `geometry`. `regions` holds coverage over `extent`."""
    retina, radius = geometry.retina(), geometry.circle.radius * geometry.scale.mean()
    holes, sources = {}, {}
    for (name, source), plane in regions.items():
        if name in MARGINS and plane is not None and name not in holes:  # An expert's mask comes first.
            reach = 2 * round(MARGINS[name] * radius) + 1
            marked = (geometry.plane(plane, extent) > 0.02).view(np.uint8)
            disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (reach, reach))
            holes[name], sources[name] = cv2.dilate(marked, disc).view(bool) & retina, source
    # Lesions stay where another region is removed, and no control touches anything that is being tested.
    lesions = holes.get("lesions", np.zeros_like(retina))
    free = retina & ~reduce(np.logical_or, (hole for name, hole in holes.items() if name != "vessels"))
    (unchanged,) = scores(frame[None])
    for name, whole in holes.items():
        hole = whole if name == "lesions" else whole & ~lesions
        row = {"region": name, "mask_source": sources[name], "area_share": hole.sum() / retina.sum()}
        if not hole.any():
            yield row | {"status": "empty_mask"}
            continue
        controls = [matched_control(hole, free & ~hole, random) for _ in range(CONTROL_COUNT)]
        if any(control.sum() < 0.9 * hole.sum() for control in controls):
            yield row | {"status": "no_room"}
            continue
        change, *others = (
            scores(np.stack([inpaint(frame, each, retina) for each in (hole, *controls)])) - unchanged
        )
        yield row | {"status": "ok", "change": change, "control_changes": others}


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
        motion = (
            cv2.getRotationMatrix2D(centre.tolist(), random.uniform(0, 360), 1)
            + np.c_[np.zeros((2, 2)), shift]
        )
        moved = cv2.warpAffine(hole.view(np.uint8), motion, size, flags=cv2.INTER_NEAREST).view(bool)
        gained = np.flatnonzero(moved & free & ~taken)[:: random.choice([-1, 1])][:wanted]
        taken.flat[gained] = True
        if not (wanted := wanted - len(gained)):
            break
    return taken
