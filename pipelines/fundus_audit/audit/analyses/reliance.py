"""What a model relies on: whether removing a region moves it more than removing equal shapes elsewhere."""

from collections.abc import Iterator
from typing import Literal

import numpy as np

from fundus_audit.audit.run_tables import ByRegion
from fundus_audit.audit.shortcuts.evidence import Evidence
from fundus_audit.audit.shortcuts.names import DISEASE_REGIONS, MOST_EXCUSED_MOVE, SMALLEST_EFFECT
from fundus_audit.audit.shortcuts.outcomes import Shares, shares
from fundus_audit.measures.bootstrap import Estimate, ratio


class Reliance(ByRegion, Shares):
    """`effect` is how much further a removal moves the disease score than its controls do, in SDs."""

    photographs: int
    change: float
    control_change: float
    effect: Estimate
    verdict: Literal["relies", "does not rely", "cannot tell"]


def summarise(evidence: Evidence) -> Iterator[Reliance]:
    """Each region by itself, with a plain 95% interval, and with its masks' sources kept apart."""
    for region in (*DISEASE_REGIONS, *evidence.tests):
        moves = evidence.removing(region)
        rows = evidence.removals[evidence.removals.region == region]
        rows = moves[moves.sampled].merge(rows[["image_id", "mask_source", "change", "control_changes"]])
        for source, found in rows.groupby("mask_source"):
            effect = ratio(found, "excess", seed=evidence.settings.seed)
            yield Reliance(
                model=evidence.model,
                region=region,
                mask_source=source,
                photographs=len(found),
                change=found.change.mean(),
                control_change=np.stack(found.control_changes).mean(),
                effect=effect,
                verdict=_judged(effect, ratio(found, "move", seed=evidence.settings.seed)),
                **shares(found),
            )


def _judged(effect: Estimate, move: Estimate) -> Literal["relies", "does not rely", "cannot tell"]:
    low, high = effect["low"], effect["high"]
    if low is None or high is None or low <= SMALLEST_EFFECT <= high:
        return "cannot tell"
    if low > SMALLEST_EFFECT:
        return "relies"
    moves_little = move["high"] is not None and move["high"] < MOST_EXCUSED_MOVE
    return "does not rely" if moves_little else "cannot tell"
