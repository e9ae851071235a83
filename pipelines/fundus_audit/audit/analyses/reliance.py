"""What a model relies on: whether removing a region moves it more than removing equal shapes elsewhere."""

from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from typing import Any, Literal, NamedTuple

import cv2
import numpy as np

from fundus_audit.audit.edits import EditList
from fundus_audit.audit.run_tables import ByRegion, RunTables
from fundus_audit.engine.tables import NUMBER, NUMBERS, TEXT, Table
from fundus_audit.measures.bootstrap import Estimate, ratio
from fundus_audit.measures.coverage import Region
from fundus_audit.measures.displacement import matched_control
from fundus_models.exchange import GraderInput
from fundus_models.imaging.geometry import Box
from fundus_models.imaging.inpainting import inpaint

TABLE = Table(
    "interventions",
    **dict.fromkeys(("model", "region", "mask_source", "status"), TEXT),
    **dict.fromkeys(("area_share", "change"), NUMBER),
    control_changes=NUMBERS,
)
# By how much each region is widened, in retina radii, to take its fringe with it.
MARGINS = {"lesions": 0.012, "OD": 0.03, "vessels": 0.004, "rim": 0, "dust": 0.012}
CONTROL_COUNT = 3
SMALLEST_EFFECT = 0.2  # standard deviations of the cohort's disease scores
NUISANCES = ("OD", "rim", "dust")  # Vessels are not one: their calibre changes with the disease.


class Removal(NamedTuple):
    region: str
    mask_source: str
    area_share: float
    status: Literal["ok", "empty_mask", "no_room"]
    edits: Sequence[int] = ()
    """The numbers of the region's own edit, and then of its controls'."""


def plan(
    seen: GraderInput,
    regions: Mapping[Region, np.ndarray],
    extent: Box,
    edits: EditList,
    random: np.random.Generator,
) -> Iterator[Removal]:
    """`regions` holds coverage over `extent`."""
    geometry = seen.geometry
    retina, radius = geometry.retina(), geometry.circle.radius * geometry.scale.mean()
    holes, sources = {}, {}
    for (name, source), plane in regions.items():
        if name in MARGINS and name not in holes:  # An expert's mask comes first.
            reach = 2 * round(MARGINS[name] * radius) + 1
            marked = (geometry.plane(plane, extent) > 0.02).view(np.uint8)
            disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (reach, reach))
            holes[name], sources[name] = cv2.dilate(marked, disc).view(bool) & retina, source
    # Lesions stay where another region is removed, and no control touches anything that is being tested.
    lesions = holes.get("lesions", np.zeros_like(retina))
    free = retina & ~reduce(np.logical_or, (hole for name, hole in holes.items() if name != "vessels"))
    for name, whole in holes.items():
        hole = whole if name == "lesions" else whole & ~lesions
        described = name, sources[name], hole.sum() / retina.sum()
        if not hole.any():
            yield Removal(*described, "empty_mask")
            continue
        controls = [matched_control(hole, free & ~hole, random) for _ in range(CONTROL_COUNT)]
        if any(control.sum() < 0.9 * hole.sum() for control in controls):
            yield Removal(*described, "no_room")
            continue
        numbers = [edits.add(each, inpaint(seen.frame, each, retina)) for each in (hole, *controls)]
        yield Removal(*described, "ok", numbers)


def rows(removals: Sequence[Removal], scores: np.ndarray) -> Iterator[dict[str, Any]]:
    for removal in removals:
        row = removal._asdict()
        if numbers := row.pop("edits"):
            row["change"], *row["control_changes"] = scores[numbers] - scores[EditList.UNCHANGED]
        yield row


class Reliance(ByRegion):
    """`effect` is how much further a removal moves the disease score than its controls do, in SDs."""

    photographs: int
    change: float
    control_change: float
    effect: Estimate
    verdict: Literal["relies", "does not rely", "cannot tell"]


def summarise(tables: RunTables) -> Iterator[Reliance]:
    """Removing lesions should lower the score, so only a fall counts. For other regions any movement does."""
    spreads = tables.cases.groupby("model").disease_score.std()
    for key, found in tables.groups(TABLE, ByRegion):
        found = found.dropna(subset="change")
        if found.empty or not spreads[key["model"]] > 0:
            continue
        size = np.negative if key["region"] == "lesions" else np.abs
        controls = np.stack(found.control_changes)
        excess = (size(found.change) - size(controls).mean(axis=1)) / spreads[key["model"]]
        effect = ratio(found.assign(excess=excess), "excess", seed=tables.seed)
        yield Reliance(
            **key,
            photographs=len(found),
            change=found.change.mean(),
            control_change=controls.mean(),
            effect=effect,
            verdict=_judged(effect),
        )


def _judged(effect: Estimate) -> Literal["relies", "does not rely", "cannot tell"]:
    low, high = effect["low"], effect["high"]
    if low is None or high is None or low <= SMALLEST_EFFECT <= high:
        return "cannot tell"
    return "relies" if low > SMALLEST_EFFECT else "does not rely"


def verdict(changes: Sequence[Reliance]) -> str:
    """`shortcut` if the model relies on a nuisance; `lesions` if on those, and surely on no nuisance."""
    nuisances = {row["verdict"] for row in changes if row["region"] in NUISANCES}
    if "relies" in nuisances:
        return "shortcut"
    on_lesions = any(row["region"] == "lesions" and row["verdict"] == "relies" for row in changes)
    return "lesions" if on_lesions and nuisances == {"does not rely"} else "cannot tell"
