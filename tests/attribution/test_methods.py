"""Each method against Captum, or against an answer known in closed form."""

import numpy as np
import pytest
import timm
import torch
from captum import attr
from captum._utils.models.linear_model import SkLearnRidge
from torch import nn

from fundus_models.attribution import lime, rise
from fundus_models.imaging.inpainting import blurred


def error(ours, theirs):
    theirs = torch.as_tensor(theirs).detach().numpy()
    return np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)


def any_dr(network):
    def log_odds(inputs):
        chances = network(inputs).double().softmax(1)
        return (chances[:, 1:].sum(1) / chances[:, 0]).log().float()

    return log_odds


def one_map(explainer, frame):
    (heatmap,) = explainer.explain(frame, ["a"])[0].heatmaps.values()
    return heatmap


class Square(nn.Module):
    """Reads the contrast in rows 8 to 16 and columns 40 to 48, and nothing else."""

    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.ones(1))

    def forward(self, inputs):
        return self.gain * inputs[:, :, 8:16, 40:48].mean((1, 2, 3))[:, None]


def planted():
    frame = np.full((1, 64, 64, 3), 60, np.uint8)
    frame[:, 8:16, 40:48] = frame[:, 44:52, 12:20] = 250
    return frame


@pytest.mark.parametrize("tuned", [True, False])
@pytest.mark.parametrize(
    "name", ["mobilenetv3_small_050", "mobilenetv1_100", "resnet10t", "tf_efficientnet_lite0"]
)
def test_gradient_methods_match_captum(explainer, frames, as_trained, caplog, name, tuned):
    caplog.set_level("INFO", "fundus_models.networks.folding")
    network = as_trained(timm.create_model(name, num_classes=5))
    ours = explainer(network, "gradcam,hirescam,ig", 64, tuned=tuned, ig_steps=4)
    frame = frames(1, 64)
    (found,) = ours.explain(frame, ["a"])
    inputs, baseline = ours.grader.inputs(frame), ours.grader.inputs(blurred(frame[0])[None])
    score, layer = any_dr(network), network.get_submodule(ours.cam.usual[0].name)

    assert "untuned" not in caplog.text
    assert error(found.prediction.outputs, network(inputs)[0]) < 1e-4
    cam = attr.LayerGradCam(score, layer).attribute(inputs, relu_attributions=True)[0, 0].detach()
    np.testing.assert_allclose(found.heatmaps["gradcam"].values, cam, rtol=1e-2, atol=1e-4 * float(cam.max()))
    hirescam = attr.LayerGradientXActivation(score, layer).attribute(inputs)[0].sum(0)
    assert error(found.heatmaps["hirescam"].values, hirescam) < 1e-3
    ig = attr.IntegratedGradients(score).attribute(inputs, baseline, n_steps=4)[0].sum(0)
    assert error(found.heatmaps["ig"].values, ig) < 1e-2


def test_the_predicted_class_can_be_the_target(explainer, cnn, frames):
    network, frame = cnn(), frames(1)
    ours = explainer(network, "ig", target="predicted", ig_baseline="black")
    inputs, black = ours.grader.inputs(frame), ours.grader.inputs(frame * 0)
    predicted = int(network(inputs).argmax())
    theirs, gap = attr.IntegratedGradients(network).attribute(
        inputs, black, predicted, n_steps=8, return_convergence_delta=True
    )
    heatmap = one_map(ours, frame)
    assert heatmap.target == f"predicted: {ours.grader.spec.head.classes[predicted]}"
    assert error(heatmap.values, theirs[0].sum(0)) < 1e-3
    assert heatmap.completeness_gap == pytest.approx(abs(float(gap / (theirs.sum() - gap))), abs=1e-3)


def test_smoothgrad_matches_captum_within_sampling_noise(explainer, cnn, frames):
    network, frame = cnn(), frames(1)
    ours = explainer(network, "smoothgrad", smoothgrad_samples=600, smoothgrad_noise=0.3)
    inputs = ours.grader.inputs(frame).requires_grad_()
    tunnel = attr.NoiseTunnel(attr.Saliency(any_dr(network)))

    def theirs(noise):
        return tunnel.attribute(inputs, nt_samples=600, stdevs=noise / 0.226, abs=False)[0].abs().sum(0)

    values = one_map(ours, frame).values
    reference = theirs(0.3)
    sampling_noise = error(theirs(0.3).detach().numpy(), reference)
    assert error(values, reference) < 1.4 * sampling_noise < error(values, theirs(0.05))


@pytest.mark.parametrize("size", [32, 40])
def test_occlusion_matches_captum(explainer, cnn, frames, size):
    network, frame = cnn(), frames(1, size)
    ours = explainer(network, "occlusion", size, occlusion_cells=7)
    heatmap = one_map(ours, frame)
    cell = int(heatmap.extent.right) // len(heatmap.values)
    inputs, fill = ours.grader.inputs(frame), ours.grader.inputs(blurred(frame[0])[None])
    theirs = attr.Occlusion(any_dr(network)).attribute(inputs, (3, 2 * cell, 2 * cell), (3, cell, cell), fill)
    assert error(heatmap.values.repeat(cell, 0).repeat(cell, 1)[:size, :size], theirs[0, 0]) < 1e-2


def test_lime_matches_captum_on_the_same_draws(explainer, cnn, frames):
    network, frame = cnn(), frames(1)
    ours = explainer(network, "lime", lime_samples=60, lime_superpixels=16, fill="black")
    labels = torch.from_numpy(lime.superpixels(frame[0], 16))
    draws = lime.draws(ours.predict(frame, ["a"]).seed(0), range(60), int(labels.max()) + 1)

    def perturb(*_, **__):
        yield from draws.long().split(1)

    def similarity(_, __, visible, **___):
        distance = 1 - torch.cosine_similarity(visible.float(), torch.ones(visible.shape))
        return torch.exp(-(distance**2) / (2 * 0.25**2))

    theirs = attr.Lime(any_dr(network), SkLearnRidge(alpha=1), similarity, perturb).attribute(
        ours.grader.inputs(frame),
        ours.grader.inputs(frame * 0),
        feature_mask=labels[None, None],
        n_samples=60,
    )
    assert error(one_map(ours, frame).values, theirs[0, 0]) < 1e-2


def test_rise_is_the_covariance_of_score_and_mask(explainer, cnn, frames):
    network, frame = cnn(), frames(1)
    ours = explainer(network, "rise", rise_masks=150, rise_keep=0.3, fill="black")
    masks = rise.masks(ours.predict(frame, ["a"]), 0, range(150))
    inputs, black = ours.grader.inputs(frame), ours.grader.inputs(frame * 0)
    scores = any_dr(network)(black + masks[:, None] * (inputs - black))
    assert float(masks.mean()) == pytest.approx(0.3, abs=0.02)
    assert (
        error(one_map(ours, frame).values, torch.tensordot(scores - scores.mean(), masks, 1) / 150 / 0.3)
        < 1e-2
    )


@pytest.mark.parametrize("fill", ["black", "blurred"])
@pytest.mark.parametrize("method", ["ig", "smoothgrad", "occlusion", "lime", "rise"])
def test_the_square_that_the_model_reads_ranks_first(explainer, method, fill):
    counts = {"occlusion_cells": 16, "lime_samples": 200, "rise_masks": 600, "rise_keep": 0.2}
    heatmap = one_map(
        explainer(Square(), method, 64, "regression", fill=fill, ig_baseline=fill, **counts), planted()
    )
    peak = np.unravel_index(heatmap.values.argmax(), heatmap.values.shape)
    y, x = (np.array(peak) + 0.5) * heatmap.extent.right / len(heatmap.values)
    assert 8 <= y <= 16 and 40 <= x <= 48
    assert heatmap.target == "disease"


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_weights_give_nearly_the_same_maps(explainer, cnn, frames, dtype):
    full, half = (
        explainer(network, "hirescam,ig").explain(frames(1), ["a"])[0].heatmaps
        for network in (cnn(), cnn().to(dtype))
    )
    assert all(error(half[name].values, full[name].values) < 0.1 for name in full)
