"""One model's verdict, from its tests and from how much its lesions explain."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple, TypedDict

from fundus_audit.audit.shortcuts.evidence import Evidence
from fundus_audit.audit.shortcuts.lesion_gap import LesionGap, measure_gap
from fundus_audit.audit.shortcuts.names import REQUIRED, SMALLEST_EFFECT, shortcut_words
from fundus_audit.audit.shortcuts.outcomes import (
    FALSE_PASSES,
    ShortcutResult,
    is_hidden_by_controls,
    moves_of,
    run_tests,
)
from fundus_audit.measures.bootstrap import FEWEST_PATIENTS
from fundus_audit.measures.bounds import mean_with_bounds

LEAST_GAP_CLOSED = 0.5  # the share of the gap between healthy and diseased eyes that lesions must explain

Verdict = Literal["lesions", "shortcut", "cannot tell"]


class Doubt(TypedDict):
    """Something that keeps a model from being cleared."""

    reason: str
    remedy: str


class Grounds(TypedDict):
    """What a verdict rests on."""

    photographs: int
    extremes: int
    doubts: list[Doubt]


class Judgement(NamedTuple):
    verdict: Verdict
    grounds: Grounds
    tests: list[ShortcutResult]
    explained: LesionGap | None
    more_would_help: bool


class _Obstacle(NamedTuple):
    reason: str
    remedy: str | None = None
    """None where the remedy is more photographs."""


def judge(evidence: Evidence) -> Judgement:
    tests, explained = list(run_tests(evidence)), measure_gap(evidence)
    sampled = int(evidence.checked.sampled.sum())
    open_tests = list(_on_open_tests(tests))
    obstacles = list(_no_evidence(evidence))
    if not obstacles:
        obstacles = [*_on_lesions(evidence), *_on_gap(explained), *_on_required(evidence, tests), *open_tests]

    verdict: Verdict
    if any(test["outcome"] == "flagged" for test in tests):
        verdict, more_would_help = "shortcut", False
    elif obstacles:
        verdict = "cannot tell"
        could_flag = any(each.remedy is None for each in open_tests)
        more_would_help = could_flag or all(each.remedy is None for each in obstacles)
    else:
        verdict = "lesions"
        # Only more photographs can say whether a share just under a half is clearly under it.
        more_would_help = explained is not None and (explained["closed"]["value"] or 0) < LEAST_GAP_CLOSED
    more = "Raise --max-sample." if sampled < len(evidence.cases) else "Audit more photographs."
    doubts = [Doubt(reason=reason, remedy=remedy or more) for reason, remedy in obstacles]
    grounds = Grounds(photographs=sampled, extremes=len(evidence.checked) - sampled, doubts=doubts)
    return Judgement(verdict, grounds, tests, explained, more_would_help)


def _no_evidence(evidence: Evidence) -> Iterator[_Obstacle]:
    if not evidence.settings.checks:
        yield _Obstacle("the checks were switched off", "Leave out --no-checks.")
    elif evidence.cases.patient.nunique() < FEWEST_PATIENTS:
        yield _Obstacle(f"fewer than {FEWEST_PATIENTS} patients were graded", "Audit more photographs.")
    elif evidence.checked.empty:
        yield _Obstacle("every check failed", "checked.parquet gives each reason.")
    elif not evidence.spread > 0:
        yield _Obstacle("it gives every photograph the same score", "Check its weights and preprocessing.")


def _on_lesions(evidence: Evidence) -> Iterator[_Obstacle]:
    error = FALSE_PASSES / evidence.rounds
    moves = moves_of(evidence, "lesions")
    effect = mean_with_bounds(moves, "excess", error, error)
    if not (evidence.removals.region == "lesions").any():
        yield _Obstacle("there were no lesion masks", "Give --masks or a --segmenter.")
    elif effect["low"] is None or effect["high"] is None:
        yield _Obstacle(f"lesions could be erased in only {moves.patient.nunique()} patients")
    elif effect["high"] < SMALLEST_EFFECT:
        remedy = "Check that the masks cover the lesions, and that the model is imported as it was trained."
        yield _Obstacle("erasing lesions does not lower its score", remedy)
    elif effect["low"] <= SMALLEST_EFFECT:
        yield _Obstacle(f"erasing lesions may lower its score by as little as {effect['low']:z.2f} SDs")


def _on_gap(explained: LesionGap | None) -> Iterator[_Obstacle]:
    """A segmenter misses lesions, so with its masks the share must be clearly under a half to count."""
    if explained is None:
        return
    closed = explained["closed"]
    if closed["value"] is None or closed["high"] is None:
        yield _Obstacle("it does not clearly score diseased eyes above healthy ones")
    elif closed["high"] < LEAST_GAP_CLOSED or (
        explained["exact_masks"] and closed["value"] < LEAST_GAP_CLOSED
    ):
        remedy = "Look for another cue with --by, or mask one and test it."
        if not explained["exact_masks"]:
            remedy += " Expert masks would show whether the segmenter has missed lesions."
        reason = f"lesions explain only {closed['value']:z.0%} of the gap between healthy and diseased eyes"
        yield _Obstacle(reason, remedy if closed["high"] < LEAST_GAP_CLOSED else None)


def _on_open_tests(tests: Sequence[ShortcutResult]) -> Iterator[_Obstacle]:
    open_tests = [test for test in tests if test["outcome"] == "cannot tell"]
    if unsettled := [shortcut_words(test["test"]) for test in open_tests if not is_hidden_by_controls(test)]:
        yield _Obstacle(f"these tests are unsettled: {', '.join(unsettled)}")
    if hidden := [shortcut_words(test["test"]) for test in open_tests if is_hidden_by_controls(test)]:
        yield _Obstacle(
            f"harmless edits move it so far that they could hide a shortcut in {', '.join(hidden)}",
            "Train it with random shifts and erasing, so that such edits move it less.",
        )


def _on_required(evidence: Evidence, tests: Sequence[ShortcutResult]) -> Iterator[_Obstacle]:
    for test in tests:
        if test["test"] in REQUIRED and test["outcome"] == "not tested":
            remedy = None
            if evidence.settings.skips(test["test"]):
                remedy = f"Take {test['test']} out of --skip-tests."
            elif test["test"] == "OD" and not test["photographs"]:
                remedy = "Give disc masks with --masks, or a --segmenter that marks the disc."
            yield _Obstacle(f"{shortcut_words(test['test'])} was not tested", remedy)
