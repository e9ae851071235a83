"""How many steps, and what precision, Integrated Gradients is given."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from fundus_audit import Audit
from fundus_audit.audit.analyses.convergence import choose
from fundus_audit.datasets.sample import write_sample
from fundus_models.attribution.quadrature import fit_weights, gauss_legendre

RAW = {"size": 48, "score_size": 64, "segmenter": None, "methods": "ig", "checks": False, "dust": False}
RAW |= {"keep_maps": 4, "ig_baseline": "black", "mean": (0, 0, 0), "std": (1, 1, 1), "name": "m"}


class Wavy(nn.Module):
    """The higher the frequency, the more its gradient changes along the path."""

    def __init__(self, frequency):
        super().__init__()
        self.frequency = nn.Parameter(torch.tensor(float(frequency)))
        self.mix = nn.Conv2d(3, 1, 1)
        self.mix.weight.data.fill_(1 / 3), self.mix.bias.data.zero_()

    def forward(self, inputs):
        return (self.frequency * self.mix(inputs)).float().sin().mean((2, 3))


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    return write_sample(tmp_path_factory.mktemp("cohort"), count=40, size=128)


def lifts(result):
    return result.lift.set_index("region").lift[["lesions", "OD", "rim"]]


def test_a_smoother_model_gets_fewer_steps_and_both_keep_their_lifts(cohort):
    steps = []
    for frequency in (2, 12):
        result = Audit(Wavy(frequency), **RAW).run(cohort)
        exact = Audit(Wavy(frequency), **RAW, ig_steps=256).run(cohort)
        assert lifts(result).tolist() == pytest.approx(lifts(exact).tolist(), rel=0.01)
        (count,) = {row["steps"] for row in result.summary["convergence"]}
        steps.append(count)
        gaps = result.scores.drop_duplicates("image_id").completeness_gap
        assert gaps.notna().sum() == 24  # The trial, which includes every kept map, took all the steps.
        kept = result.table("previews").image_id[0]
        np.testing.assert_allclose(
            result.heatmap(kept, "ig").values, exact.heatmap(kept, "ig").values, atol=1e-7
        )
        assert "--ig-steps" not in repr(result)
    assert steps[0] == 3 < steps[1] < 32


def test_given_steps_are_used_for_every_map_and_their_error_is_told(cohort, tmp_path):
    result = Audit(Wavy(40), **RAW, ig_steps=4).run(cohort)
    everything_kept = Audit(Wavy(40), **RAW | {"keep_maps": 40}, ig_steps=4).run(cohort)
    assert lifts(result).tolist() == pytest.approx(lifts(everything_kept).tolist())
    assert {(row["steps"], row["tried_steps"]) for row in result.summary["convergence"]} == {(4, 2)}
    assert "With 2 of its 4 steps" in repr(result)
    assert "Every map took 4 steps" in result.report(tmp_path / "report.html").read_text()


@pytest.mark.parametrize(("frequency", "precision"), [(2, "bfloat16"), (2000, "float32")])
def test_a_lower_precision_is_used_only_where_the_lifts_survive_it(cohort, monkeypatch, frequency, precision):
    monkeypatch.setattr("fundus_models.networks.precision.has_bfloat16", lambda: True)
    monkeypatch.setattr("fundus_audit.audit.effort._WORTH_TRYING_PRECISIONS", 0.5)
    summary = Audit(Wavy(frequency), **RAW, ig_steps=8).run(cohort).summary
    assert {row["precision"] for row in summary["convergence"]} == {precision}


def test_a_count_that_passes_below_one_that_fails_is_not_chosen():
    errors = {3: 0.001, 4: 0.02, 5: 0.005, 6: 0.001}
    candidates = [(1.0,) * count + (0.0,) * (8 - count) for count in errors]
    same = {"precision": "float32", "fitted": True, "region": "OD", "mask_source": "expert", "full_share": 1}
    tried = pd.DataFrame(
        same | {"image_id": str(number), "steps": count, "attribution_share": 1 + error}
        for count, error in errors.items()
        for number in range(12)
    )
    assert choose(tried, candidates, 8).weights == candidates[2]
    assert choose(tried[tried.image_id != "0"], candidates, 8) is None


@given(seed=st.integers(0, 999), count=st.integers(1, 6))
def test_maps_that_span_few_dimensions_are_fitted_exactly_by_that_many_steps(seed, count):
    random = np.random.default_rng(seed)
    steps = (1 + random.random((32, count))) @ random.normal(size=(count, 200))
    weights = np.array(fit_weights(steps @ steps.T, count))
    assert np.count_nonzero(weights) == count
    np.testing.assert_allclose(weights @ steps, np.array(gauss_legendre(32)[1]) @ steps, atol=2e-3)
