"""Deletion and insertion curves (Petsiuk et al. 2018), beside those of the same map moved at random."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from fundus_audit.audit.edits import EditList
from fundus_audit.audit.run_tables import ByMap, RunTables
from fundus_audit.engine.tables import NUMBERS, TEXT, Table
from fundus_audit.measures.bootstrap import Estimate, Verdict, against, ratio
from fundus_models.exchange import GraderInput
from fundus_models.imaging.inpainting import blurred
from fundus_models.imaging.placed import PlacedMap

_CURVES = ("deletion", "deletion_random", "insertion", "insertion_random")
TABLE = Table("curves", model=TEXT, method=TEXT, **dict.fromkeys(_CURVES, NUMBERS))
SHARES = (0, 0.02, 0.05, 0.1, 0.25, 0.5, 1)  # of the retina

Plan = dict[str, dict[str, list[int]]]
"""By method and curve, the numbers of the edits along it."""


def plan(
    seen: GraderInput, maps: Mapping[str, PlacedMap], edits: EditList, random: np.random.Generator
) -> Plan:
    """Blur the retina, or restore it, in the order of each method's map.

    Turning and sliding a map keeps it exactly as smooth.
    """
    assert seen.placement
    fill, retina = blurred(seen.frame), seen.placement.retina()
    inside, planned = np.flatnonzero(retina), Plan()
    all_hidden = edits.add(retina, fill)
    for method, placed in maps.items():
        if not placed.values.max() > 0:
            continue
        heat, planned[method] = seen.placement.plane(*placed), {}
        turns = int(random.integers(1, 4))
        turned = np.rot90(heat, turns if heat.shape[0] == heat.shape[1] else 2)
        moved = np.roll(turned, random.integers(heat.shape), (0, 1))
        for suffix, plane in (("", heat), ("_random", moved)):
            order = inside[np.argsort(-plane.ravel()[inside], kind="stable")]
            deletion, insertion = [], []
            for share in SHARES[1:-1]:
                top = np.zeros_like(retina)
                top.flat[order[: round(share * len(order))]] = True
                deletion.append(edits.add(top, fill))
                insertion.append(edits.add(retina & ~top, fill))
            planned[method][f"deletion{suffix}"] = [edits.UNCHANGED, *deletion, all_hidden]
            planned[method][f"insertion{suffix}"] = [all_hidden, *insertion, edits.UNCHANGED]
    return planned


def rows(planned: Plan, scores: np.ndarray) -> Iterator[dict[str, Any]]:
    for method, curves in planned.items():
        yield {"method": method} | {curve: scores[numbers] for curve, numbers in curves.items()}


class CurveSummary(ByMap):
    """Mean curves, and the area by which the map's beats the moved map's. Above zero beats chance."""

    kind: str
    photographs: int
    scores: list[float]
    random: list[float]
    gain: Estimate
    verdict: Verdict


def summarise(tables: RunTables) -> Iterator[CurveSummary]:
    for key, found in tables.groups(TABLE, ByMap):
        for kind, sign in (("deletion", -1), ("insertion", 1)):
            own, moved = np.stack(found[kind]), np.stack(found[f"{kind}_random"])
            areas = sign * np.trapezoid(own - moved, SHARES)
            if np.isfinite(areas).all():
                gain = ratio(found.assign(area=areas), "area", seed=tables.seed)
                yield CurveSummary(
                    **key,
                    kind=kind,
                    photographs=len(found),
                    scores=own.mean(axis=0).tolist(),
                    random=moved.mean(axis=0).tolist(),
                    gain=gain,
                    verdict=against(gain, 0),
                )
