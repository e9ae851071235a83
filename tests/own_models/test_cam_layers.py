"""Grad-CAM against plain torch, for many layouts of tokens and branches."""

import numpy as np
import pytest
import timm
import torch
from torch import nn
from torch.nn import functional

from fundus_models.attribution.explainer import Explainer
from fundus_models.attribution.methods import METHODS, AttributionSettings
from fundus_models.errors import InputError
from fundus_models.grader import Grader
from fundus_models.specs import GraderSpec


def frames(count, size):
    random = np.random.default_rng(1)
    blocks = random.integers(30, 200, (count, 8, 8, 3)).repeat(size // 8, 1).repeat(size // 8, 2)
    return (blocks + random.integers(0, 30, blocks.shape)).astype(np.uint8)


def explainer(network, size=64, layer=None, methods="gradcam", **settings):
    spec = GraderSpec(
        name="m", network={"backbone": "x"}, head={}, preprocessing={"size": size}, cam_layer=layer
    )
    return Explainer(Grader(spec, network.eval()), AttributionSettings(methods=methods, **settings))


def gradcam(network, size=64, layer=None):
    """Our map, and the input that it is of."""
    ours, frame = explainer(network, size, layer), frames(1, size)
    return torch.from_numpy(ours.explain(frame, ["a"])[0].heatmaps["gradcam"].values), ours.grader.inputs(
        frame
    )


def assert_same(ours, theirs):
    assert theirs.any() and ours.shape == theirs.shape
    assert (ours - theirs).norm() <= 5e-3 * theirs.norm()


def with_positive_map(network, oracle):
    """An untrained network's Grad-CAM is often blank, and then that of its negative is not."""
    if not oracle(network).any():
        network.register_forward_hook(lambda _, __, logits: -logits)
    return oracle(network)


def channels_last(features):
    return features.permute(0, 3, 1, 2)


def tokens(side):
    return lambda features: features[:, -side * side :].unflatten(1, (side, side)).permute(0, 3, 1, 2)


def as_is(features):
    return features


# The layer and its layout, read from each family's source.
FAMILIES = {
    "resnet18": ("layer4", as_is),
    "resnest14d": ("layer4", as_is),
    "res2net50_48w_2s": ("layer4", as_is),
    "densenet121": ("features", as_is),
    "vgg11": ("features", as_is),
    "inception_v3": ("Mixed_7c", as_is),
    "legacy_xception": ("act4", as_is),
    "tf_efficientnet_b0": ("bn2", as_is),
    "mobilenetv3_small_050": ("blocks", as_is),
    "ghostnet_050": ("blocks", as_is),
    "regnety_002": ("final_conv", as_is),
    "nf_regnet_b0": ("final_act", as_is),
    "hrnet_w18_small": ("final_layer", as_is),
    "convnext_atto": ("stages", as_is),
    "poolformer_s12": ("stages", as_is),
    "focalnet_tiny_srf": ("norm", as_is),
    "edgenext_xx_small": ("stages", as_is),
    "mobilevit_xxs": ("final_conv", as_is),
    "efficientvit_m0": ("stages", as_is),
    "pvt_v2_b0": ("stages", as_is),
    "davit_tiny": ("stages", as_is),
    "maxvit_nano_rw_256": ("norm", as_is),
    "swin_tiny_patch4_window7_224": ("norm", channels_last),
    "mambaout_femto": ("stages", channels_last),
    "vit_tiny_patch16_224": ("blocks.10", tokens(14)),
    "vit_wee_patch16_reg1_gap_256": ("norm", tokens(16)),
    "vit_base_patch32_siglip_256": ("norm", tokens(8)),
    "deit_tiny_distilled_patch16_224": ("blocks.10", tokens(14)),
    "eva02_tiny_patch14_224": ("norm", tokens(16)),
    "cait_xxs24_224": ("blocks", tokens(14)),
    "convit_tiny": ("blocks.10", tokens(14)),
    "twins_pcpvt_small": ("norm", tokens(7)),
    "efficientformer_l1": ("norm", tokens(7)),
    "hiera_tiny_224": ("blocks.11", tokens(7)),
    "mixer_s32_224": ("norm", tokens(7)),
}


def untrained(name):
    network = timm.create_model(name, num_classes=5).eval()
    for weights in network.parameters():
        if weights.ndim > 1 and not weights.any():  # as some heads start
            nn.init.normal_(weights, std=0.05)
    config = network.pretrained_cfg
    return network, config["input_size"][1] if config.get("fixed_input_size") else 224


@pytest.mark.slow
@pytest.mark.parametrize("name", FAMILIES)
def test_timm_families(name, plain_gradcam):
    (network, size), (layer, grid) = untrained(name), FAMILIES[name]
    inputs = explainer(network, size, methods=(), tuned=False).grader.inputs(frames(1, size))
    theirs = with_positive_map(
        network, lambda net: plain_gradcam(net, net.get_submodule(layer), inputs, grid)
    )
    assert_same(gradcam(network, size)[0], theirs)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["levit_128s", "tiny_vit_5m_224"])
def test_families_whose_untrained_cells_all_read_the_whole_image_are_refused(name):
    with pytest.raises(InputError, match="do not each read their own part"):
        explainer(*untrained(name))


class Around(nn.Module):
    def __init__(self, step, *members):
        super().__init__()
        self.step, self.members = step, nn.ModuleList(members)

    def forward(self, inputs):
        return self.step(inputs, *self.members)


def cnn(stages=3):
    layers = [each for k in range(stages) for each in (nn.Conv2d(8 if k else 3, 8, 3, 2, 1), nn.Tanh())]
    network = nn.Sequential(nn.Sequential(*layers), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 5))
    network[-1].bias.data.zero_()
    return network


class Tower(nn.Module):
    """As in OpenAI's CLIP: tokens first and the batch second, with the class token at `place`."""

    def __init__(self, place):
        super().__init__()
        self.place, self.patches, self.token = (
            place,
            nn.Conv2d(3, 16, 8, 8),
            nn.Parameter(torch.randn(1, 1, 16)),
        )
        self.blocks = nn.Sequential(
            *(nn.TransformerEncoderLayer(16, 2, 32, norm_first=True) for _ in range(3))
        )
        self.head = nn.Linear(16, 5)

    def forward(self, inputs):
        parts = self.token.expand(1, len(inputs), -1), self.patches(inputs).flatten(2).permute(2, 0, 1)
        return self.head(self.blocks(torch.cat(parts if self.place == 0 else parts[::-1]))[self.place])


@pytest.mark.parametrize("place", [0, -1])
def test_a_clip_style_tower(plain_gradcam, place):
    def grid(features):
        return (features[1:] if place == 0 else features[:-1]).permute(1, 2, 0).unflatten(2, (8, 8))

    network = Tower(place).eval()
    _, inputs = gradcam(network)
    theirs = with_positive_map(network, lambda net: plain_gradcam(net, net.blocks[1], inputs, grid))
    assert_same(gradcam(network)[0], theirs)


def test_an_attention_pools_keys_and_a_swins_last_norm(plain_gradcam):
    small = {"num_classes": 5, "img_size": 64}
    pooled = timm.create_model(
        "vit_base_patch32_siglip_256", patch_size=8, embed_dim=128, num_heads=2, depth=1, **small
    )
    swin = timm.create_model(
        "swin_tiny_patch4_window7_224", embed_dim=24, depths=(1, 1), num_heads=(1, 1), window_size=4, **small
    )
    for network, named, layer in (pooled, None, "norm"), (swin, *["layers.1.blocks.0.norm2"] * 2):
        _, inputs = gradcam(network, layer=named)
        theirs = with_positive_map(
            network,
            lambda net, layer=layer, inputs=inputs: plain_gradcam(
                net, net.get_submodule(layer), inputs, tokens(8)
            ),
        )
        assert_same(gradcam(network, layer=named)[0], theirs)
    with pytest.raises(InputError, match=r"do not each read their own part.*Use 'norm'"):
        explainer(pooled, layer="attn_pool.k_norm")


VIEWS = {
    "in turn": lambda x, net: (net(x) + net(x.flip(3)) + net(x.rot90(1, (2, 3)))) / 3,
    "batched": lambda x, net: net(torch.cat([x, x.flip(3), x.rot90(1, (2, 3))])).view(3, len(x), 5).mean(0),
    "interleaved": lambda x, net: (
        net(torch.stack([x, x.flip(3), x.rot90(1, (2, 3))], 1).flatten(0, 1)).view(len(x), 3, 5).mean(1)
    ),
}


@pytest.mark.parametrize("way", VIEWS)
def test_an_ensemble_with_flips_is_the_sum_of_its_upright_members(way):
    members = cnn(), cnn(2)
    network = Around(lambda x, *nets: sum(VIEWS[way](x, net) for net in nets), *members)
    ours = explainer(network, methods="hirescam,gradcam")
    ours.passes.batches.mixes_photographs = True
    for inputs, found in zip(
        ours.grader.inputs(frames(2, 64)).split(1), ours.explain(frames(2, 64), "ab"), strict=True
    ):
        views = [
            (inputs, as_is),
            (inputs.flip(3), lambda x: x.flip(3)),
            (inputs.rot90(1, (2, 3)), lambda x: x.rot90(-1, (2, 3))),
        ]
        grids = [(net, net[0](view), undo) for net in members for view, undo in views]
        logits = sum(net[1:](grid) for net, grid, _ in grids)[0] / 3
        gradients = torch.autograd.grad(logits[1:].logsumexp(0) - logits[0], [grid for _, grid, _ in grids])
        total = 0
        for (_, grid, undo), gradient in zip(grids, gradients, strict=True):
            plane = undo((gradient.mean((2, 3), keepdim=True) * grid).sum(1, keepdim=True))
            total += functional.interpolate(plane, 16, mode="bilinear")[0, 0] * plane.numel() / 256
        assert_same(torch.from_numpy(found.heatmaps["gradcam"].values), total.relu().detach())
        assert_same(torch.from_numpy(found.heatmaps["hirescam"].values), total.detach())


def test_an_ensemble_with_batched_flips_gets_every_method():
    few = {"ig_steps": 2, "smoothgrad_samples": 2, "occlusion_cells": 3, "lime_samples": 4, "rise_masks": 4}
    methods = [name for name in METHODS if name != "evidence"]
    network = Around(lambda x, *nets: sum(VIEWS["batched"](x, net) for net in nets), cnn(), cnn())
    (found,) = explainer(network, methods=methods, **few).explain(frames(1, 64), ["a"])
    assert [name for name, heatmap in found.heatmaps.items() if heatmap.values.any()] == methods


def frozen(x, net, mode):
    with mode():
        features = net[0](x)
    return net[1:](features.clone())


@pytest.mark.parametrize(
    "step",
    [
        lambda x, net: frozen(x, net, torch.no_grad),
        lambda x, net: frozen(x, net, torch.inference_mode),
        lambda x, net: net[1:](net[0](x).detach()),
        lambda x, net: net[-1](net[0](x).view(len(x), -1).view(len(x), 8, -1).mean(2)),
        lambda x, net: net(x).squeeze(),
    ],
    ids=["no_grad", "inference_mode", "detach", "view", "squeeze"],
)
def test_ordinary_habits_change_no_map(step):
    network = cnn()
    plain, habitual = (
        explainer(each, methods="hirescam,ig", ig_steps=2).explain(frames(1, 64), ["a"])[0].heatmaps
        for each in (network, Around(step, network))
    )
    for name, heatmap in plain.items():
        assert_same(torch.from_numpy(habitual[name].values), torch.from_numpy(heatmap.values))


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        (lambda x, net: net(x[..., 12:-12, 12:-12]), "own part of the whole image"),
        (lambda x, net: net(functional.pad(x, (24, 24, 24, 24))), "own part of the whole image"),
        (lambda x, net: net(x.roll(32, 3)), "own part of the whole image"),
        (lambda x, net: net(x) + x.mean((1, 2, 3))[:, None], "no grid of features carries the whole signal"),
        (lambda x, net: net(x) * 0, "gradient is zero"),
    ],
    ids=["crops", "pads", "rolls", "second path", "constant"],
)
def test_a_grid_that_would_mislead_is_refused(step, cause):
    with pytest.raises(InputError, match=cause):
        explainer(Around(step, cnn()))


def test_the_image_itself_is_not_taken_for_a_layer():
    hidden = cnn()
    network = nn.Sequential(nn.AvgPool2d(2), Around(lambda images: hidden(images)))
    with pytest.raises(InputError, match="0, comes too early"):
        explainer(network)


def test_a_grid_that_is_only_averaged_and_classified_is_never_too_early():
    explainer(nn.Sequential(nn.AvgPool2d(8), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 5)))
    with pytest.raises(InputError, match="0, comes too early"):
        explainer(nn.Sequential(nn.AdaptiveAvgPool2d(8), nn.Flatten(), nn.Linear(192, 5)))
