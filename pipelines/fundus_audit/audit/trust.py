"""How far each method can be trusted: against the controls, and by deletion and insertion."""

from typing import Any

import numpy as np

from fundus_audit.audit.controls import CONTROLS
from fundus_audit.audit.curves import SHARES
from fundus_audit.audit.tabulated import Tabulated
from fundus_audit.stats.bootstrap import Estimate, ratio
from fundus_audit.stats.lift import paired_lifts


def controls(tables: Tabulated) -> list[dict[str, Any]]:
    """Each method's lift on lesions, `first`, beside each control's, `second`, on the same photographs."""
    scored = tables.run.table("controls", filters=[("region", "==", "lesions"), ("status", "==", "ok")])
    if scored.empty:
        return []
    filters = [("region", "==", "lesions"), ("image_id", "in", scored.image_id.unique().tolist())]
    scores = tables.run.table("scores", filters=filters).merge(tables.images)
    found = []
    for (model, method, source), own in scores.groupby(["model", "method", "mask_source"], sort=False):
        fits = scored.model.isna() | ((scored.model == model) & (scored.method == method))
        for control in CONTROLS:
            pair = paired_lifts(
                own, scored[fits & (scored.control == control) & (scored.mask_source == source)], tables.seed
            )
            if pair["photographs"]:
                found.append(
                    {"model": model, "method": method, "mask_source": source, "control": control} | pair
                )
    return found


def curves(tables: Tabulated) -> list[dict[str, Any]]:
    """Mean curves, and the area by which the map's beats the moved map's. Above zero beats chance."""
    found = []
    for key, rows in tables.groups("curves", "method"):
        for kind, sign in (("deletion", -1), ("insertion", 1)):
            own, moved = (np.stack(rows[name]) for name in (kind, f"{kind}_random"))
            areas = sign * np.trapezoid(own - moved, SHARES)
            if np.isfinite(areas).all():
                gain = ratio(rows.assign(area=areas), "area", seed=tables.seed)
                means = {"scores": own.mean(axis=0).tolist(), "random": moved.mean(axis=0).tolist()}
                verdict = Estimate(**gain).against(0)
                found.append(
                    key | {"kind": kind, "photographs": len(rows), **means, "gain": gain, "verdict": verdict}
                )
    return found
