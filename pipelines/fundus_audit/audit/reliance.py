"""What a model relies on, from the interventions, and the audit's verdict."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fundus_audit.audit.tabulated import Tabulated
from fundus_audit.stats.bootstrap import ratio

SMALLEST_EFFECT = 0.2  # standard deviations of the cohort's disease scores
NUISANCES = ("OD", "rim", "dust")  # Vessels are not one: their calibre changes with the disease.


def reliance(tables: Tabulated) -> list[dict[str, Any]]:
    """For each region, how much further its removal moves the disease score than the controls' does.

    Removing lesions should lower the score, so only a fall counts. For other regions any movement does.
    """
    spreads = tables.cases.groupby("model").disease_score.std()
    found = []
    for key, rows in tables.groups("interventions", "region", "mask_source"):
        rows = rows[rows.change.notna()]
        if rows.empty or not spreads[key["model"]] > 0:
            continue
        size = np.negative if key["region"] == "lesions" else np.abs
        controls = np.stack(rows.control_changes)
        excess = (size(rows.change) - size(controls).mean(axis=1)) / spreads[key["model"]]
        effect = ratio(rows.assign(excess=excess), "excess", seed=tables.seed)
        low, high = effect["low"], effect["high"]
        if low is None or high is None or low <= SMALLEST_EFFECT <= high:
            verdict = "cannot tell"
        else:
            verdict = "relies" if low > SMALLEST_EFFECT else "does not rely"
        means = {"change": rows.change.mean(), "control_change": controls.mean()}
        found.append(key | {"photographs": len(rows), **means, "effect": effect, "verdict": verdict})
    return found


def verdict(changes: Sequence[Mapping[str, Any]]) -> str:
    """`shortcut` if the model relies on a nuisance; `lesions` if on those, and surely on no nuisance."""
    nuisances = {row["verdict"] for row in changes if row["region"] in NUISANCES}
    if "relies" in nuisances:
        return "shortcut"
    on_lesions = any(row["region"] == "lesions" and row["verdict"] == "relies" for row in changes)
    return "lesions" if on_lesions and nuisances == {"does not rely"} else "cannot tell"
