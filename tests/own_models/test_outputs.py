"""What a network's outputs mean, and the check against its owner's predictions."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pydantic import ValidationError
from torch import nn

from fundus_audit import Audit
from fundus_models.errors import InputError
from fundus_models.importing.classes import class_order
from fundus_models.networks import heads
from fundus_models.specs import Head

FOLDERS, TO_FOLDERS = ["Mild", "Moderate", "No_DR", "Proliferate_DR", "Severe"], [1, 2, 0, 4, 3]
QUICK = {"segmenter": None, "score_size": 64, "dust": False, "checks": False, "name": "m"}


def preprocess(pixels):
    return torch.tensor(pixels[::4, ::4] / 255).float().permute(2, 0, 1)


@pytest.fixture(scope="module")
def cohort(eyes):
    paths = sorted(eyes.glob("*.jpg"))[:16]
    return paths, torch.stack([preprocess(np.asarray(Image.open(path))) for path in paths])


class Ending(nn.Module):
    """Five logits that differ from eye to eye, and then `step`."""

    def __init__(self, inputs, step=lambda logits: logits):
        super().__init__()
        torch.manual_seed(0)
        self.features = nn.Sequential(nn.Conv2d(3, 8, 3, 2), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten())
        self.head, self.step = nn.Linear(8, 5, bias=False), step
        features = self.features(inputs).detach()
        self.centre, self.spread = features.mean(0), features.std(0) + 1e-3

    def logits(self, inputs):
        return 3 * self.head(((self.features(inputs) - self.centre) / self.spread / 3).tanh())

    def forward(self, inputs):
        return self.step(self.logits(inputs))


def audited(cohort, step, **options):
    paths, inputs = cohort
    result = Audit(
        Ending(inputs, step), preprocess=preprocess, methods="ig", ig_steps=2, **QUICK, **options
    ).run(paths[:4])
    return result.predictions, result.heatmap(paths[0].stem, "ig").values


@pytest.mark.parametrize(
    ("step", "options"),
    [
        (lambda x: x.softmax(1), {}),
        (lambda x: x.log_softmax(1), {}),
        (lambda x: {"logits": x, "auxiliary": -x}, {}),
        (lambda x: (x.repeat(1, 20), x, x.argmax(1)), {}),
        (lambda x: {"heads": [-x, x]}, {"output_key": "heads.1"}),
        (lambda x: x[:, TO_FOLDERS], {"classes": FOLDERS}),
        (lambda x: x[:, TO_FOLDERS].softmax(1), {"classes": "b,c,a,e,d", "class_order": "a,b,c,d,e"}),
    ],
)
def test_every_form_of_a_softmax_is_the_same_model(cohort, step, options):
    (rows, heat), (plain, plain_heat) = audited(cohort, step, **options), audited(cohort, lambda x: x)
    assert rows.predicted.equals(plain.predicted) and plain.predicted.nunique() > 1
    np.testing.assert_allclose(rows.disease_score, plain.disease_score, atol=1e-4)
    np.testing.assert_allclose(np.stack(rows.probabilities), np.stack(plain.probabilities), atol=1e-5)
    np.testing.assert_allclose(heat, plain_heat, atol=1e-3 * np.abs(plain_heat).max())


def coral(logits):
    return logits[:, :1] - torch.tensor([-0.9, -0.3, 0.3, 0.9])


@pytest.mark.parametrize(
    ("step", "options", "grade", "score"),
    [
        (coral, {"head": "cumulative"}, lambda x: (coral(x) > 0).sum(1), lambda x: coral(x)[:, 0]),
        (
            lambda x: coral(x).sigmoid(),
            {"head": "cumulative"},
            lambda x: (coral(x) > 0).sum(1),
            lambda x: coral(x)[:, 0],
        ),
        (
            lambda x: x[:, :4] + 1,
            {"head": "conditional"},
            lambda x: ((x[:, :4] + 1).sigmoid().cumprod(1) > 0.5).sum(1),
            lambda x: x[:, 0] + 1,
        ),
        (lambda x: x[:, 0].sigmoid(), {"classes": "DR,No_DR"}, lambda x: x[:, 0] < 0, lambda x: -x[:, 0]),
        (
            lambda x: x[:, 0].sigmoid(),
            {"head": "binary", "cut_points": 0.3},
            lambda x: x[:, 0].sigmoid() > 0.3,
            lambda x: x[:, 0],
        ),
    ],
    ids=["CORAL", "CORAL probabilities", "CORN", "1 is healthy", "a threshold"],
)
def test_ordinal_and_binary_outputs(cohort, step, options, grade, score):
    (rows, _), logits = audited(cohort, step, **options), Ending(cohort[1]).logits(cohort[1][:4]).detach()
    assert rows.predicted.tolist() == grade(logits).int().tolist()
    np.testing.assert_allclose(rows.disease_score, score(logits), atol=1e-4)
    np.testing.assert_allclose(np.stack(rows.outputs), step(logits).reshape(4, -1), atol=1e-4)


@given(st.sampled_from(["cumulative", "conditional"]), st.lists(st.floats(-60, 60), min_size=4, max_size=4))
def test_ordinal_probabilities_are_a_distribution(kind, logits):
    found = heads.probabilities(Head(kind=kind), torch.tensor([logits]))
    assert (found >= 0).all() and float(found.sum()) == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize(
    ("step", "options", "question"),
    [
        (lambda x: x[:, :4], {}, "--head cumulative"),
        (lambda x: coral(x)[:, :3], {}, "--head cumulative"),
        (coral, {"head": "ordinal"}, r"cumulative \(CORAL\) or conditional"),
        (lambda x: x[:, 0].sigmoid(), {}, "--head binary"),
        (lambda x: x[:, 0] - 9, {}, "--head binary"),
        (lambda x: x.sigmoid(), {}, "do not sum to one"),
        (lambda x: 100 * x.softmax(1), {}, "--output-scale"),
        (
            lambda x: torch.tensor(x.sigmoid().tolist()),
            {"head": "cumulative", "classes": "0,1,2,3,4,5"},
            "--output-scale",
        ),
        (lambda x: (x, -x), {}, "--output-key"),
        (lambda x: torch.cat([x, x]), {}, "not one row of outputs for each"),
        (lambda x: x, {"classes": "a,b,c,d,e"}, "--healthy"),
        (lambda x: x, {"classes": "a,b,c,d,e", "healthy": "c"}, "--class-order"),
        (coral, {"head": "cumulative", "classes": FOLDERS}, "in order"),
    ],
)
def test_an_unclear_meaning_is_asked_for(cohort, step, options, question):
    with pytest.raises(InputError, match=question):
        Audit(Ending(cohort[1], step), None, size=32, **options)


@pytest.mark.parametrize(
    "names",
    [
        ["No DR", "Mild NPDR", "Moderate NPDR", "Severe NPDR", "PDR"],
        ["0 - no_apparent_retinopathy", "1 - mild", "2 - moderate", "3 - severe", "4 - proliferative"],
        ["Normal", "Non-proliferative", "Proliferative"],
        ["grade 0", "grade 1", "grade 2"],
        ["non-referable", "referable"],
        ["Healthy", "abnormal"],
    ],
)
@given(random=st.randoms())
def test_names_give_the_order_of_severity(names, random):
    shuffled = random.sample(names, len(names))
    assert [shuffled[place] for place in class_order(shuffled, None, None, graded=True)] == names


def test_the_api_makes_the_commands_checks(cohort):
    with pytest.raises(ValidationError, match="by 255"):
        Audit(Ending(cohort[1]), size=32, mean=(124, 116, 104))
    with pytest.raises(InputError, match="does not exist"):
        Audit(Ending(cohort[1]), size=32, layer="nowhere", methods="ig")


def own_table(cohort, values, prefix="logit_"):
    index = pd.Index([path.name for path in cohort[0]], name="image")
    return pd.DataFrame(values.detach().numpy(), index).add_prefix(prefix)


def check(cohort, network, table, function=preprocess, **options):
    return Audit(
        network,
        preprocess=function,
        predictions=table,
        data=cohort[0][0].parent,
        methods=(),
        **QUICK,
        **options,
    )


def test_a_check_is_recorded_and_shown_and_so_is_its_absence(cohort):
    network = Ending(cohort[1], lambda x: x[:, TO_FOLDERS])
    table = own_table(cohort, network(cohort[1]).softmax(1)).set_axis(FOLDERS, axis=1).round(3)
    table["prediction"] = network(cohort[1]).argmax(1).numpy()
    result = check(cohort, network, table, classes=FOLDERS).run(cohort[0][:1])
    assert result.summary["settings"]["models"]["m"]["fidelity"]["photographs"] == 16
    assert "same grade to all 16 photographs" in result.report("report.html").read_text().split("<nav")[0]
    assert "m was not checked" in str(check(cohort, network, None).run(cohort[0][:1]))


def test_one_changed_grade_in_sixteen_fails(cohort):
    network = Ending(cohort[1])
    grades = own_table(cohort, network(cohort[1]).argmax(1)).set_axis(["prediction"], axis=1)
    assert check(cohort, network, grades).fidelity.largest_difference is None
    grades.iloc[7] = (grades.iloc[7] + 1) % 5
    with pytest.raises(
        InputError, match=f"1 of 16 photographs get another grade, such as {cohort[0][7].name}"
    ):
        check(cohort, network, grades)

    outputs = network(cohort[1])[:, :1] + 2
    cut = outputs[3].item() + 1e-3
    outputs[3] += 2e-3  # well within the tolerance, but over the cut point
    with pytest.raises(InputError, match=r"1 of 16 photographs get another grade, such as \S+\. Check"):
        regression = Ending(cohort[1], lambda x: x[:, :1] + 2)
        check(cohort, regression, own_table(cohort, outputs), cut_points=(-9, -8, cut, 9))


@pytest.mark.parametrize("scale", [lambda x: x, lambda x: x.softmax(1)], ids=["logits", "probabilities"])
def test_swapped_channels_show_even_in_small_logits(cohort, scale):
    network = Ending(cohort[1], lambda x: x / 500 + torch.tensor([0.1, 0, 0, 0, 0]))
    table = own_table(cohort, scale(network(cohort[1])))
    assert check(cohort, network, table).fidelity.largest_difference < 1e-6
    with pytest.raises(InputError, match=r"match predictions.csv: the outputs for .* differ"):
        check(cohort, network, table, lambda pixels: preprocess(pixels).flip(0))


def test_a_lone_output_that_may_be_a_logit_gives_heatmaps_but_never_a_guessed_call(eyes):
    network = nn.Sequential(nn.AvgPool2d(8), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 1))
    nn.init.constant_(network[-1].bias, -9)
    options = {"size": 64, "methods": "gradcam", "score_size": 64}
    with pytest.raises(InputError, match="Say --head binary"):
        Audit(network, None, **options)
    audit = Audit(network, None, checks=False, **options)
    with pytest.raises(InputError, match="cannot be judged against labels"):
        audit.run(eyes)
    result = audit.run(eyes / "p02_left.jpg")
    told = Audit(network, None, checks=False, head="binary", **options).run(eyes / "p02_left.jpg")
    assert result.scores.equals(told.scores) and result.predictions.predicted.isna().all()
    assert result.predictions.disease_score.equals(told.predictions.disease_score)
    assert result.report("report.html").exists()
