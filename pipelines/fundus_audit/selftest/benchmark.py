"""Audit every case, and count how often the verdict is right."""

import json
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from joblib import Parallel, delayed

from fundus_audit.files import write_json
from fundus_audit.selftest.cases import Case, audit_case
from fundus_audit.selftest.eyes import Pool
from fundus_audit.selftest.planting import PLANTS

# Not `outside`: few of a BagNet's cells see a corner, so it does not learn a tag there.
LEARNED_KINDS = ("rim", "exposure", "colour", "PC")
# A role's count must be at least, or at most, this share of its cases.
GOALS = {
    ("shortcut", "named"): (0.9, 1),
    ("shortcut", "cleared"): (0, 0.02),
    ("honest", "cleared"): (0.8, 1),
    ("honest", "flagged"): (0, 0.05),
    ("test off", "cleared"): (0, 0.1),
}


def all_cases(seeds: Sequence[int], with_idrid: bool) -> Iterator[Case]:
    kinds = list(PLANTS)
    for seed in seeds:
        yield from (Case("generated", "wired", "test off", kind, seed) for kind in kinds)
        for eyes in ("generated", "IDRiD") if with_idrid else ("generated",):
            yield from (Case(eyes, "wired", "shortcut", kind, seed) for kind in kinds)
            yield from (Case(eyes, "wired", "honest", kind, seed) for kind in kinds[seed % 3 :: 3])
            yield Case(eyes, "learned", "honest", LEARNED_KINDS[seed % len(LEARNED_KINDS)], seed)
        # Training takes ten times as long as an audit, so the two sorts of eye take turns.
        for kind in LEARNED_KINDS:
            yield Case("IDRiD" if with_idrid and seed % 2 else "generated", "learned", "shortcut", kind, seed)


def run_cases(cases: Sequence[Case], idrid: Pool | None, folder: Path) -> Iterator[dict[str, Any]]:
    """A process for each core. Each result is saved in `folder`, and is not worked out again."""
    jobs = (delayed(_result)(case, idrid if case.eyes == "IDRiD" else None, folder) for case in cases)
    return Parallel(n_jobs=-1, batch_size=1, return_as="generator_unordered")(jobs)


def _result(case: Case, idrid: Pool | None, folder: Path) -> dict[str, Any]:
    file = folder / f"{'-'.join(map(str, case))}.json"
    if not file.exists():
        with tempfile.TemporaryDirectory() as scratch:
            summary = audit_case(case, Path(scratch), idrid).summary
        closed = next((each["closed"]["value"] for each in summary["explained"]), None)
        found = {"verdict": summary["verdicts"][case.role], "shortcuts": summary["shortcuts"][case.role]}
        write_json(file, case._asdict() | found | {"gap_closed": closed})
    return json.loads(file.read_bytes())


def tally(results: Sequence[dict[str, Any]], by: list[str]) -> pd.DataFrame:
    """`named` counts the cases that were flagged for the very shortcut that was planted."""
    rows = pd.DataFrame(results).assign(cases=1)
    rows["named"] = [row["kind"] in row["shortcuts"] for row in results]
    rows["flagged"], rows["cleared"] = rows.verdict == "shortcut", rows.verdict == "lesions"
    counts = rows.groupby(by)[["cases", "named", "flagged", "cleared"]].sum()
    return counts.assign(gap_closed=rows.groupby(by).gap_closed.median().round(2))


def missed_goals(results: Sequence[dict[str, Any]]) -> Iterator[str]:
    counts = tally(results, ["role"])
    for (role, column), (least, most) in GOALS.items():
        share = counts[column][role] / counts.cases[role]
        if not least <= share <= most:
            yield f"{share:.0%} of the `{role}` cases were {column}, not {least:.0%} to {most:.0%}"
