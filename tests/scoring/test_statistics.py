import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from fundus_audit.datasets.reading import read_dataset
from fundus_audit.datasets.selection import DataSettings
from fundus_audit.evaluate.grader_figures import Graded, compare
from fundus_audit.measures.bootstrap import ratio
from fundus_audit.measures.coverage import gather_regions
from fundus_audit.measures.lift import share_lift
from fundus_audit.measures.scorer import Scorer
from fundus_models.imaging.photograph import load_photograph
from fundus_models.imaging.placed import PlacedMap
from fundus_models.specs import Head


def graded(truth, probabilities, head=Head()):
    rows = {"truth": list(truth), "predicted": probabilities.argmax(1), "probabilities": list(probabilities)}
    return Graded(head, pd.DataFrame(rows).assign(patient=lambda rows: rows.index // 2))


def noisy(truth, random):
    scores = random.integers(1, 5, (len(truth), 5)) + 2.0 * np.eye(5)[truth]
    return scores / scores.sum(1, keepdims=True)


@pytest.mark.filterwarnings("ignore")
@given(st.integers(0, 10**6), st.sampled_from([(0, 1, 2, 3, 4), (0, 1, 4)]))
def test_grading_figures_agree_with_scikit_learn(seed, grades):
    random = np.random.default_rng(seed)
    truth = np.resize(grades, 40)
    probabilities = noisy(truth, random)
    predicted, tally = probabilities.argmax(1), graded(truth, probabilities).tally()
    with np.errstate(all="ignore"):
        found = tally.figures(tally.terms.sum(axis=0)[None])
    expected = {
        "accuracy": metrics.accuracy_score(truth, predicted),
        "kappa": metrics.cohen_kappa_score(truth, predicted),
        "qwk": metrics.cohen_kappa_score(truth, predicted, labels=range(5), weights="quadratic"),
        "mcc": metrics.matthews_corrcoef(truth, predicted),
        "macro_f1": metrics.f1_score(truth, predicted, labels=grades, average="macro"),
        "macro_auc": np.mean([metrics.roc_auc_score(truth == k, probabilities[:, k]) for k in grades]),
        "referable DR/auc": metrics.roc_auc_score(truth >= 2, probabilities[:, 2:].sum(1)),
        "any DR/specificity": metrics.recall_score(truth == 0, predicted == 0),
        "any DR/ppv": metrics.precision_score(truth > 0, predicted > 0),
        "calibration_brier": metrics.brier_score_loss(truth, probabilities, labels=range(5)),
    }
    assert {name: found[name][0] for name in expected} == pytest.approx(expected)


def test_an_all_healthy_cohort_is_undefined_and_valid_json():
    summary = graded([0] * 12, np.eye(5)[[0] * 12]).summary()
    figures = json.loads(json.dumps(summary, allow_nan=False))["figures"]
    assert figures["accuracy"]["value"] == 1
    assert figures["qwk"]["value"] is figures["any DR/auc"]["value"] is figures["macro_auc"]["low"] is None


def test_a_multi_label_head_is_judged_class_by_class():
    head = Head(kind="multilabel", classes=("N", "D"))
    figures = graded(
        [(1, 0), (0, 1), (1, 1)], np.array([[0.9, 0.1], [0.2, 0.8], [0.9, 0.4]]), head
    ).summary()["figures"]
    assert (figures["N/f1"]["value"], figures["D/sensitivity"]["value"]) == (1, 0.5)


def test_a_comparison_is_paired():
    truth = np.resize(range(5), 60)
    same = graded(truth, noisy(truth, np.random.default_rng(0)))
    assert compare(same, same)["qwk"] == {"value": 0, "low": 0, "high": 0}
    assert compare(same, graded(truth, np.eye(5)[truth]))["accuracy"]["low"] > 0


@pytest.mark.parametrize("patients", [200, 30_000])
def test_intervals_resample_patients_not_photographs(patients):
    values = np.random.default_rng(0).normal(size=patients)
    rows = pd.DataFrame({"patient": np.arange(patients).repeat(4), "x": values.repeat(4)})
    estimate = ratio(rows, "x")
    assert estimate["high"] - estimate["low"] == pytest.approx(
        2 * 1.96 * values.std() / patients**0.5, rel=0.1
    )
    assert ratio(rows.head(16), "x")["low"] is None


def test_random_maps_on_real_masks_are_seldom_called_above_chance(real_data):
    data = DataSettings(dataset="idrid-segmentation", data=real_data / "idrid", limit=30)
    random, shares = np.random.default_rng(0), {}
    for record in read_dataset(data).records:
        photograph = load_photograph(record.path, 96)
        geometry, place = photograph.geometry(96), (photograph.source_size, photograph.circle)
        expert = {region: geometry.coverage(mask.read(*place)) for region, mask in record.masks.items()}
        scorer = Scorer(geometry, gather_regions(geometry, expert, {}, expert), random)
        for cohort in range(200):
            values = np.maximum(random.normal(size=(21, 21)), 0).astype(np.float32)
            ranked = scorer.rank(PlacedMap(values, geometry.crop), 0.1)
            for region, marked in scorer.footprints.items():
                if not isinstance(marked, str):
                    pair = (
                        ranked.shares[marked.pixels] @ marked.coverage,
                        marked.coverage.sum() / len(ranked.shares),
                    )
                    shares.setdefault(region.name, [[] for _ in range(200)])[cohort].append(pair)
    for region, cohorts in shares.items():
        tables = [pd.DataFrame(c, columns=["attribution_share", "attribution_share_chance"]) for c in cohorts]
        lifts = [share_lift(table.assign(patient=table.index)) for table in tables]
        alarms = np.mean([lift["verdict"] == "above chance" for lift in lifts])
        print(region, alarms)
        assert alarms <= 0.05, region
        assert np.mean([lift["lift"]["value"] for lift in lifts]) == pytest.approx(1, abs=0.05)
