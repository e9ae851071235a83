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
from fundus_models.attribution.quadrature import DRAWS, Sampling, draws, gauss_legendre
from fundus_models.networks.precision import faster_precisions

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


@pytest.mark.slow
def test_a_smoother_model_gets_fewer_steps_and_both_keep_their_lifts(cohort):
    steps = []
    for frequency in (1, 4):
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
    assert steps[0] == 4 < steps[1] < 32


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


def test_a_cpu_never_tries_bfloat16_on_depthwise_convolutions(monkeypatch):
    monkeypatch.setattr("fundus_models.networks.precision.has_bfloat16", lambda: True)
    cpu = torch.device("cpu")
    assert faster_precisions(nn.Conv2d(8, 8, 3, groups=2), cpu) == ["bfloat16"]
    assert faster_precisions(nn.Conv2d(8, 8, 3, groups=8), cpu) == []


def trial(errors, spread=0.0, photographs=12):
    same = {"precision": "float32", "early": False, "region": "OD", "mask_source": "expert", "full_share": 1}
    return pd.DataFrame(
        same
        | {
            "image_id": str(number),
            "steps": steps,
            "attribution_share": 1 + errors.get(steps, 0),
            "spread": spread / steps,
        }
        for steps in (4, 5, 6, 7, 8, 10, 12, 16, 24, 32)
        for number in range(photographs)
    )


def test_a_count_that_passes_below_one_that_fails_is_not_chosen():
    assert choose(trial({5: 0.02, 6: 0.005}), 32, 1000).sampling.steps == 6
    assert choose(trial({24: -0.02}), 32, 1000).sampling is None
    assert choose(trial({}, photographs=11), 32, 1000) is None


def test_a_small_cohort_gets_more_steps_because_fewer_draws_cancel():
    assert [choose(trial({}, spread=0.6), 32, further).sampling.steps for further in (12, 10_000)] == [10, 4]


@given(steps=st.integers(4, 24), early=st.booleans())
def test_the_draws_together_integrate_a_smooth_function(steps, early):
    taken, weights = draws(Sampling(steps, early), 32)
    assert taken.shape == (DRAWS, steps) and weights.sum() / DRAWS == pytest.approx(1)
    integrals = (np.exp(gauss_legendre(32)[0])[taken] * weights).sum(axis=1)
    assert integrals.mean() == pytest.approx(np.e - 1, rel=0.003)
