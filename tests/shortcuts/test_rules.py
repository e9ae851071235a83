"""The verdict's rules and error rates, on tables that are drawn at random with known effects."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import roc_auc_score

from fundus_audit.audit.analyses import reliance
from fundus_audit.audit.options import AuditSettings
from fundus_audit.audit.shortcuts.evidence import CONTROL_FLIPS, FLIPS, Evidence
from fundus_audit.audit.shortcuts.model_differences import compare
from fundus_audit.audit.shortcuts.tables import PASTING, PendingRow
from fundus_audit.audit.shortcuts.verdict import judge
from fundus_audit.datasets.record import GradeScale
from fundus_audit.measures.bounds import auc_with_bounds, mean_with_bounds
from fundus_models.exchange import Prediction
from fundus_models.specs import Head

COUNT = 40


def evidence(seed=0, fall=2.0, noise=0.03, regions=("OD", "rim"), source="expert", name="m", **effects):
    """Half the eyes score 0 and half 2, so an SD is about 1. Controls move nothing but by `noise`."""
    random = np.random.default_rng(seed)
    diseased = np.arange(COUNT) % 2
    eyes = pd.DataFrame({"image_id": range(COUNT), "patient": range(COUNT), "grade": 2 * diseased})
    cases = eyes.assign(disease_score=2.0 * diseased, predicted=2 * diseased)
    checked = eyes.assign(sampled=True)

    def trials(effect, controls, **columns):
        return checked.assign(
            change=effect + random.normal(0, noise, COUNT),
            control_changes=list(random.normal(0, noise, (COUNT, controls))),
            call=2 * diseased,
            edited_call=2 * diseased,
            **dict.fromkeys([*FLIPS, *CONTROL_FLIPS], 0.0),
            **columns,
        )

    removed = {"lesions": -fall * diseased} | {region: effects.get(region, 0) for region in regions}
    removals = pd.concat(
        trials(effect, 3, region=region, mask_source=source, status="ok")
        for region, effect in removed.items()
    )
    edits = pd.concat(
        trials(effects.get(test, 0), 2, test=test, lesions="erased")
        for test in ("outside", "colour", "focus")
    )
    return Evidence(name, AuditSettings(), COUNT, cases, checked, removals, edits, trials(0, 1).iloc[:0])


def outcomes(judgement):
    return {test["test"]: test["outcome"] for test in judgement.tests}


def doubts(judgement):
    return " ".join(f"{doubt['reason']}. {doubt['remedy']}" for doubt in judgement.grounds["doubts"])


def test_lesions_alone_clear_a_model():
    judgement = judge(evidence())
    assert (judgement.verdict, doubts(judgement), judgement.more_would_help) == ("lesions", "", False)
    assert judgement.explained["closed"]["value"] == pytest.approx(1, abs=0.02)
    assert (outcomes(judgement)["colour"], outcomes(judgement)["PC"]) == ("passed", "not tested")


@pytest.mark.parametrize("test", ["OD", "rim", "outside", "colour"])
@pytest.mark.parametrize("signs", [1, -1, np.resize([1, -1], COUNT)], ids=["up", "down", "both"])
def test_a_move_either_way_is_flagged_by_name(test, signs):
    judgement = judge(evidence(**{test: 0.4 * signs}))
    assert judgement.verdict == "shortcut"
    assert [name for name, outcome in outcomes(judgement).items() if outcome == "flagged"] == [test]


def test_one_photograph_that_moves_far_shows_a_rare_mark():
    one = 1.5 * (np.arange(COUNT) == 3)
    assert outcomes(judge(evidence(rim=one)))["rim"] == "flagged"


def test_calls_that_flip_are_flagged_though_the_score_hardly_moves():
    flipping = evidence()
    edits = flipping.camera_edits
    edits["flips_any"] = (edits.test == "focus") & (edits.image_id < COUNT / 2)
    (focus,) = (test for test in judge(flipping).tests if test["outcome"] == "flagged")
    assert (focus["test"], focus["flips_any"]) == ("focus", 0.5)


def test_extremes_can_flag_but_stay_out_of_the_estimates():
    rare = evidence(rim=1.5 * (np.arange(COUNT) >= COUNT - 3))
    for table in (rare.checked, rare.removals, rare.camera_edits):
        table["sampled"] = table.image_id < COUNT - 3
    (rim,) = (test for test in judge(rare).tests if test["test"] == "rim")
    assert (rim["outcome"], rim["photographs"], rim["extremes"]) == ("flagged", COUNT - 3, 3)
    assert abs(rim["effect"]["value"]) < 0.02 and rim["large_moves"] == 0


@pytest.mark.parametrize(
    ("changes", "doubt", "more_would_help"),
    [
        ({"regions": ["rim"]}, "the optic disc was not tested. Give disc masks", False),
        ({"fall": 0}, "erasing lesions does not lower its score", False),
        ({"fall": -2}, "erasing lesions does not lower its score", False),
        ({"fall": 0.8}, "lesions explain only 40% of the gap", False),
        ({"fall": 0.8, "source": "predicted"}, "whether the segmenter has missed lesions", False),
        ({"colour": 0.225}, "unsettled: colour. Audit more photographs", True),
    ],
)
def test_cannot_tell_gives_its_reason_and_remedy(changes, doubt, more_would_help):
    judgement = judge(evidence(**changes))
    assert judgement.verdict == "cannot tell" and doubt in doubts(judgement)
    assert judgement.more_would_help == more_would_help


def with_jumpy_controls(found, test, by):
    """As for a model that is upset by any filled-in hole that cuts a vessel, or by any shift."""
    for table, column in ((found.removals, "region"), (found.camera_edits, "test")):
        own = table[column] == test
        table["control_changes"] = [
            each + by * mine for each, mine in zip(table.control_changes, own, strict=True)
        ]
    return found


@pytest.mark.parametrize("test", ["rim", "colour"])
@pytest.mark.parametrize("controls", [0.6, 1.2])
def test_a_shortcut_cannot_hide_behind_controls_that_move_as_far(test, controls):
    judgement = judge(with_jumpy_controls(evidence(**{test: 0.7}), test, controls))
    assert (judgement.verdict, outcomes(judgement)[test]) == ("cannot tell", "cannot tell")
    assert "could hide a shortcut" in doubts(judgement) and "more photographs" not in doubts(judgement)
    assert not judgement.more_would_help


@pytest.mark.parametrize(
    ("move", "verdict", "rim"), [(0.1, "lesions", "does not rely"), (0.7, "cannot tell", "cannot tell")]
)
def test_with_jumpy_controls_a_region_passes_only_if_it_moves_little_itself(move, verdict, rim):
    found = with_jumpy_controls(evidence(rim=move), "rim", 0.6)
    assert judge(found).verdict == verdict
    assert {row["region"]: row["verdict"] for row in reliance.summarise(found)}["rim"] == rim


def test_a_move_just_under_its_limit_is_left_to_more_photographs():
    judgement = judge(with_jumpy_controls(evidence(noise=0.1, rim=0.39), "rim", 0.6))
    assert outcomes(judgement)["rim"] == "cannot tell" and judgement.more_would_help
    assert "unsettled: the rim. Audit more photographs" in doubts(judgement)


def test_effects_right_at_the_threshold_are_seldom_flagged_or_cleared():
    """Each is the worst case for both errors. A control's mean size is 0.8 of its SD."""
    edge = 0.2 * evidence().spread + 0.03 * np.sqrt(2 / np.pi)
    every = dict.fromkeys(("OD", "rim", "outside", "colour", "focus"), edge)
    found = [outcomes(judge(evidence(seed, **every))) for seed in range(60)]
    assert np.mean(["flagged" in each.values() for each in found]) <= 0.05
    assert np.mean([each[test] == "passed" for each in found for test in every]) <= 0.05


def test_a_fix_shows_on_its_own_test():
    rows = {
        row["test"]: row
        for row in compare([evidence(name="before", colour=0.6, rim=0.1), evidence(name="after")])
    }
    assert rows["colour"]["moved_less"] == "after" and rows["rim"]["moved_less"] is None
    assert rows["colour"]["difference"]["value"] == pytest.approx(0.57, abs=0.03)


@pytest.mark.parametrize(
    ("head", "calls", "flips"),
    [
        ({}, (0, 1), {"any": True, "referable": False}),
        ({}, (3, 1), {"any": False, "referable": True}),
        ({"classes": ["no", "yes"], "positive_from": 2}, (0, 1), {"referable": True}),
    ],
)
def test_flips_are_counted_at_the_cut_offs_that_a_model_has(head, calls, flips):
    blank = Prediction(*[None] * len(Prediction._fields))
    graded = [blank._replace(predicted=call, disease_score=call) for call in calls]
    row = PendingRow(PASTING, {}, 1, [0]).row(Head(**head), GradeScale(), graded)
    assert {name.removeprefix("flips_"): row[name] for name in FLIPS if name in row} == flips


@pytest.mark.parametrize(
    ("grade_classes", "calls", "flips"),
    [
        ((0, 0, 1, 1, 2), (0, 1), {"referable": True}),
        ((0, 0, 1, 1, 2), (1, 2), {"referable": False}),
        ((0, 1, 1, 1, 2), (1, 2), {"any": False, "referable": True}),
        (None, (1, 2), {"any": False, "referable": True}),
    ],
)
def test_the_third_class_stands_for_referable_dr_unless_another_begins_there(grade_classes, calls, flips):
    graded = [Prediction(None, None, call, call) for call in calls]
    head, scale = Head(classes=("a", "b", "c")), GradeScale(grade_classes=grade_classes)
    row = PendingRow(PASTING, {}, 1, [0]).row(head, scale, graded)
    assert {name.removeprefix("flips_"): row[name] for name in FLIPS if name in row} == flips


@given(st.integers(1, 300), st.integers(0, 2000), st.integers(1, 3000))
def test_the_sample_grows_to_its_cap_in_few_rounds(sample, more, photographs):
    sizes = AuditSettings(sample=sample, max_sample=sample + more).round_sizes(photographs)
    assert (sizes[0], sizes[-1]) == (min(sample, photographs), min(sample + more, photographs))
    assert sizes == sorted(set(sizes)) and len(sizes) <= 2 + np.log2(sizes[-1] / sizes[0])


@given(st.integers(0, 999), st.integers(5, 60))
def test_bounds_are_students_and_a_patients_second_eye_adds_nothing(seed, count):
    rows = pd.DataFrame({"x": np.random.default_rng(seed).normal(size=count), "patient": range(count)})
    expected = stats.ttest_1samp(rows.x, 0).confidence_interval(0.998)
    for given_rows in (rows, pd.concat([rows, rows], ignore_index=True)):
        found = mean_with_bounds(given_rows, "x", 0.001, 0.001)
        assert (found["low"], found["high"]) == pytest.approx(tuple(expected))


def test_the_auc_is_scikit_learns_and_its_interval_holds_the_truth():
    random, positive, covered = np.random.default_rng(0), pd.Series(np.arange(60) < 20), []
    for _ in range(200):
        rows = pd.DataFrame({"x": (random.normal(size=60) + 0.5 * positive).round(2), "patient": range(60)})
        found = auc_with_bounds(rows, "x", positive, 0.025)
        assert found["value"] == pytest.approx(roc_auc_score(positive, rows.x))
        covered.append(found["low"] < stats.norm.cdf(0.5 / np.sqrt(2)) < found["high"])
    assert 0.91 <= np.mean(covered) <= 0.99
