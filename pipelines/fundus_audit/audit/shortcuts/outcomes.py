"""Whether each shortcut test is flagged, passed or still open."""

from collections.abc import Iterator
from typing import Literal, NamedTuple, TypedDict

import pandas as pd
from scipy import special

from fundus_audit.audit.shortcuts.evidence import FLIPS, Evidence
from fundus_audit.audit.shortcuts.names import LARGE_MOVE, MOST_EXCUSED_MOVE, REMOVAL_TESTS, SMALLEST_EFFECT
from fundus_audit.measures.bootstrap import FEWEST_PATIENTS, Estimate
from fundus_audit.measures.bounds import mean_with_bounds
from fundus_models.regions import CAMERA_TESTS

FALSE_ALARMS = 0.05  # the chance of flagging a model with no effect of note, over all tests and rounds
FALSE_PASSES = 0.025  # and of passing one test whose effect is of note, over all rounds
TOLERATED_LARGE_MOVES, TOLERATED_FLIPS = 0.05, 0.1  # shares of the photographs
_RARE_MARK = 2  # times the most that any control leads its own photograph's other controls
_WAYS_TO_FLAG = 4  # the mean, large moves, and flips at two cut-offs

Outcome = Literal["flagged", "cannot tell", "passed", "not tested"]
WORST_FIRST = ("flagged", "cannot tell", "passed", "not tested")


class Shares(TypedDict):
    """Of the photographs. None where the model's classes cannot tell."""

    large_moves: float | None
    flips_any: float | None
    flips_referable: float | None
    control_flips_any: float | None
    control_flips_referable: float | None


class ShortcutResult(Shares):
    model: str
    test: str
    outcome: Outcome
    reason: str
    photographs: int
    """In the random sample, which every figure here is from."""
    extremes: int
    effect: Estimate
    """The mean move beyond the controls, in SDs, between the bounds that the outcome was decided by."""
    move: Estimate
    """The same with nothing taken off for the controls."""


class _Series(NamedTuple):
    test: str
    moves: pd.DataFrame
    local: bool
    """The edit leaves the rest of the retina alone, so one photograph can show a rare mark."""


def run_tests(evidence: Evidence) -> Iterator[ShortcutResult]:
    """Artefacts are added and, where they have masks, removed. The worse result stands."""
    results = _together(evidence, [each for test in evidence.tests for each in _series(evidence, test)])
    for test in evidence.tests:
        own = [result for result in results if result["test"] == test]
        yield min(own, key=lambda result: WORST_FIRST.index(result["outcome"]))


def _together(evidence: Evidence, series: list[_Series]) -> list[ShortcutResult]:
    """By Benjamini and Hochberg's rule: k of the series may be flagged at k times the level of one."""
    count = max(1, sum(len(each.moves) > 0 for each in series))
    level_of_one = FALSE_ALARMS / (count * evidence.rounds * _WAYS_TO_FLAG)
    k = count
    while True:
        results = [_result(evidence, each, k * level_of_one) for each in series]
        flagged = max(1, sum(result["outcome"] == "flagged" for result in results))
        if flagged >= k:
            return results
        k = flagged


def moves_of(evidence: Evidence, test: str) -> pd.DataFrame:
    """The random sample's moves in a test, or on removing `lesions`."""
    moves = _series(evidence, test)[0].moves
    return moves[moves.sampled]


def is_hidden_by_controls(test: ShortcutResult) -> bool:
    """Whether the edit and its controls both move the model so far that no sample would settle the test."""
    effect, move = test["effect"]["high"], test["move"]["value"]
    return effect is not None and move is not None and effect < SMALLEST_EFFECT and move >= MOST_EXCUSED_MOVE


def shares(moves: pd.DataFrame) -> Shares:
    def share(column: str) -> float | None:
        return float(moves[column].mean()) if moves[column].notna().any() else None

    return Shares(
        large_moves=share("large"),
        flips_any=share("flips_any"),
        flips_referable=share("flips_referable"),
        control_flips_any=share("control_flips_any"),
        control_flips_referable=share("control_flips_referable"),
    )


def _series(evidence: Evidence, test: str) -> list[_Series]:
    removed = _Series(test, evidence.removing(test), local=True)
    if test in CAMERA_TESTS:
        return [_Series(test, evidence.retaking(test), local=test == "outside"), removed]
    return [removed]


def _result(evidence: Evidence, series: _Series, alarm: float) -> ShortcutResult:
    sample = series.moves[series.moves.sampled]
    effect = mean_with_bounds(sample, "excess", alarm, FALSE_PASSES / evidence.rounds)
    move = mean_with_bounds(sample, "move", alarm, FALSE_PASSES / evidence.rounds)
    outcome: Outcome
    if series.moves.empty:
        outcome, reason = "not tested", _why_untested(evidence, series.test)
    else:
        outcome, reason = _judged(series, effect, move, alarm)
    return ShortcutResult(
        model=evidence.model,
        test=series.test,
        outcome=outcome,
        reason=reason,
        photographs=len(sample),
        extremes=len(series.moves) - len(sample),
        effect=effect,
        move=move,
        **shares(sample),
    )


def _judged(series: _Series, effect: Estimate, move: Estimate, alarm: float) -> tuple[Outcome, str]:
    """The outcome and its reason. `alarm` is the chance of a false alarm that each way to flag may take."""
    moves, low, high = series.moves, effect["low"], effect["high"]
    sample = moves[moves.sampled]
    if low is not None and low > SMALLEST_EFFECT:
        return "flagged", f"it moves the score by {effect['value']:.2f} SDs"
    # Two eyes of one patient are not two pieces of evidence, so each patient counts once, by the mean.
    patients = sample.drop(columns="image_id").astype(float).groupby("patient").mean()
    tolerated = {"large": max(TOLERATED_LARGE_MOVES, patients.control_large.mean())}
    for flips in FLIPS:
        if patients[flips].notna().any():
            tolerated[flips] = min(1, TOLERATED_FLIPS + patients[f"control_{flips}"].mean())
    for column, share in tolerated.items():
        count = int(patients[column].sum())
        # bdtrc is the binomial chance of more than count - 1 patients.
        if count and special.bdtrc(count - 1, len(patients), share) < alarm:
            return "flagged", _share_words(sample, column)
    outliers = moves.move[moves.large & (moves.lead > _RARE_MARK * moves.control_lead.max())]
    if series.local and len(outliers):
        return "flagged", (
            f"it moves {len(outliers)} of {len(moves)} photographs far more than any control does, "
            f"by up to {outliers.max():.1f} SDs"
        )

    if series.local:  # One large move may be a rare mark.
        tolerated["large"] = patients.control_large.mean()
    for column, share in tolerated.items():
        if patients[column].mean() > share:
            return "cannot tell", _share_words(sample, column)
    if high is None or move["high"] is None:
        return (
            "not tested",
            f"it could be tried on only {len(patients)} of the {FEWEST_PATIENTS} patients needed",
        )
    if high >= SMALLEST_EFFECT:
        return "cannot tell", f"its effect may be as much as {high:.2f} SDs"
    if move["high"] >= MOST_EXCUSED_MOVE:
        return "cannot tell", (
            f"it may move the score by as much as {move['high']:.2f} SDs, and its controls move it too much "
            "to tell why"
        )
    return "passed", ""


def _share_words(sample: pd.DataFrame, column: str) -> str:
    if column == "large":
        return f"it moves {sample.large.mean():.0%} of photographs by over {LARGE_MOVE} SDs"
    return f"it flips {sample[column].mean():.0%} of the calls of {column.removeprefix('flips_')} DR"


def _why_untested(evidence: Evidence, test: str) -> str:
    statuses = set(evidence.removals.status[evidence.removals.region == test])
    if evidence.settings.skips(test):
        return "--skip-tests left it out"
    if evidence.checked.empty:
        return "no photograph was checked"
    if not evidence.spread > 0:
        return "the model's scores do not vary"
    if test in CAMERA_TESTS:
        return "no eye was healthy, or had a lesion mask to erase"
    if statuses - {"empty_mask"}:
        return "there was no room for controls" if "no_room" in statuses else "the model gave no finite score"
    if test == "dust" and not statuses:
        return "no camera took enough eyes to find it" if evidence.settings.dust else "--no-dust left it out"
    if not statuses and test in REMOVAL_TESTS:
        return "no mask"
    return "none was found"
