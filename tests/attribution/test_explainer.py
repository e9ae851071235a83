"""Awkward networks, batches and callers."""

import copy
import gc
import subprocess
import sys

import numpy as np
import pytest
import torch
from pydantic import ValidationError
from timm.models.vision_transformer import VisionTransformer
from torch import nn
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import TorchDispatchMode

from fundus_models.attribution.methods import METHODS, AttributionSettings
from fundus_models.attribution.quadrature import DRAWS, Sampling, gauss_legendre
from fundus_models.errors import InputError
from fundus_models.exchange import Effort
from fundus_models.networks.batches import Batches
from fundus_models.networks.precision import tf32

ALL = "gradcam,hirescam,ig,smoothgrad,occlusion,lime,rise"


class Around(nn.Module):
    """`step(inner, inputs)`, for networks with one quirk."""

    def __init__(self, inner, step):
        super().__init__()
        self.inner, self.step = inner, step

    def forward(self, inputs):
        return self.step(self.inner, inputs)


def maps(explainer, frames, ids=None):
    found = explainer.explain(frames, ids or [str(k) for k in range(len(frames))])
    return [{name: heatmap.values for name, heatmap in one.heatmaps.items()} for one in found]


def assert_close(ours, theirs, tolerance=1e-3):
    for one, other in zip(ours, theirs, strict=True):
        for name, values in other.items():
            assert np.linalg.norm(one[name] - values) <= tolerance * np.linalg.norm(values), name


def live_bytes():
    gc.collect()
    return sum(one.untyped_storage().nbytes() for one in gc.get_objects() if type(one) is torch.Tensor)


def vit(size):
    return VisionTransformer(size, 16, num_classes=5, embed_dim=24, depth=2, num_heads=2, reg_tokens=4).eval()


def test_methods_are_read_as_people_type_them():
    assert AttributionSettings(methods=["Grad-CAM, IG", "ig;Rise"]).methods == ("gradcam", "ig", "rise")
    with pytest.raises(ValidationError, match=r"no method 'shap'.*gradcam, hirescam"):
        AttributionSettings(methods="gradcam,shap")


def test_settings_do_not_import_torch():
    code = "import sys, fundus_models.attribution.methods; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize("method", ALL.split(","))
def test_the_stated_cost_is_the_number_of_passes_made(explainer, cnn, frames, method):
    counts = []

    def counting(inner, inputs):
        outputs = inner(inputs)
        counts.append(len(inputs) * (2 if outputs.requires_grad and "cam" not in method else 1))
        return outputs

    ours = explainer(Around(cnn(), counting), method)
    counts.clear()
    maps(ours, frames(1))
    stated = METHODS[method].passes(ours.settings)
    assert stated + 1 <= sum(counts) <= stated + (2 if stated else 1)


def test_maps_do_not_depend_on_order_company_or_worker(explainer, cnn, frames):
    together = maps(explainer(cnn(), ALL), frames(3), ["a", "b", "c"])
    other = explainer(cnn(), ALL)
    apart = maps(other, frames(3)[2:], ["c"]) + maps(other, frames(3)[1::-1].copy(), ["b", "a"])
    assert_close(apart[::-1], together, tolerance=0)
    first = frames(3)[:1]
    for changed in maps(other, first, ["z"]), maps(explainer(cnn(), ALL, seed=1), first, ["a"]):
        differing = {name for name, values in changed[0].items() if (values != together[0][name]).any()}
        assert differing == {"smoothgrad", "lime", "rise"}


@pytest.mark.parametrize("target", ["disease", "predicted"])
def test_batches_that_span_photographs_give_the_same_maps(explainer, cnn, frames, target):
    network = cnn()
    with torch.no_grad():  # so that the photographs' predicted classes differ
        network[-1].weight *= 20
        network[-1].bias -= explainer(network, "").outputs(frames(4)).mean(0)
    ours = explainer(network, ALL, target=target)
    assert len(set(ours.outputs(frames(4)).argmax(1).tolist())) > 1
    apart = maps(ours, frames(4))
    ours.passes.batches.mixes_photographs, ours.passes.batches.size = True, 3
    assert_close(maps(ours, frames(4)), apart, 1e-2)


def test_one_degenerate_photograph_leaves_the_others_unchanged(explainer, cnn, frames):
    standardising = Around(
        cnn(), lambda inner, x: inner(x / (x[:, :1].amax((2, 3), True) - x[:, :1].amin((2, 3), True)))
    )
    ours = explainer(standardising, "gradcam,ig")
    ours.passes.batches.mixes_photographs = True
    sound, broken = frames(4), frames(4)
    broken[1] = 0
    before, after = maps(ours, sound), maps(ours, broken)
    assert not any(values.any() for values in after.pop(1).values())
    assert_close(after, before[:1] + before[2:])


@pytest.mark.parametrize("mixed", [False, True])
def test_running_out_of_memory_halves_the_batch(explainer, cnn, frames, mixed):
    def small(inner, inputs):
        if len(inputs) > 4:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return inner(inputs)

    count = 6 if mixed else 1
    ours = explainer(Around(cnn(), small), ALL, ig_steps=8 if mixed else 200)
    ours.passes.batches.mixes_photographs = mixed
    roomy = explainer(cnn(), ALL, ig_steps=ours.settings.ig_steps)
    assert_close(maps(ours, frames(count)), maps(roomy, frames(count)), 1e-2)
    assert ours.passes.batches.size == (3 if mixed else 4)
    torch.testing.assert_close(ours.outputs(frames(9)), roomy.outputs(frames(9)))


def test_the_first_gpu_batch_follows_the_free_memory(monkeypatch):
    def sized(gigabytes):
        monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (gigabytes << 30, 0))
        return Batches(512, torch.device("cuda")).size

    assert [sized(0), sized(16), sized(80), sized(4000)] == [1, 8, 40, 128]


def test_lower_precisions_are_tried_beside_float32_and_never_touch_the_prediction(
    explainer, cnn, frames, monkeypatch
):
    monkeypatch.setattr("fundus_models.networks.precision.has_bfloat16", lambda: True)
    ours = explainer(cnn(), "ig")
    (tried,) = ours.explain(frames(1), ["a"], effort=Effort(keep_steps=True, try_precisions=True))
    (lowered,) = ours.explain(frames(1), ["a"], effort=Effort(precision="bfloat16"))
    assert (lowered.prediction.outputs == tried.prediction.outputs).all()
    assert (lowered.heatmaps["ig"].values != tried.heatmaps["ig"].values).any()
    for precision, found in (("float32", tried), ("bfloat16", lowered)):
        summed = np.tensordot(gauss_legendre(8)[1], tried.step_maps[precision], 1)
        assert_close([{"ig": summed}], [{"ig": found.heatmaps["ig"].values}], 1e-4)


def test_a_sampling_takes_only_its_own_steps_and_its_draws_average_to_the_full_map(explainer, cnn, frames):
    passes, names = [], [str(number) for number in range(60)]
    ours = explainer(Around(cnn(), lambda inner, x: passes.append(len(x)) or inner(x)), "ig")
    ours.passes.batches.mixes_photographs = True
    (full,) = maps(ours, frames(1))
    passes.clear()
    short = ours.explain(frames(1).repeat(60, 0), names, effort=Effort(Sampling(4, early=False)))
    assert sum(passes) == 60 * (1 + 4) and short[0].heatmaps["ig"].completeness_gap is None
    batch = ours.predict(frames(1).repeat(60, 0), names)
    by_draw = {batch.seed(row) % DRAWS: each.heatmaps["ig"].values for row, each in enumerate(short)}
    assert len(by_draw) == DRAWS and not np.allclose(by_draw[0], by_draw[7], atol=1e-7)
    assert_close([{"ig": np.mean(list(by_draw.values()), axis=0)}], [full])


def test_a_photograph_that_overflows_half_precision_is_redone(explainer, frames):
    network = nn.Sequential(nn.Flatten(), nn.Linear(3 * 32 * 32, 1))
    nn.init.constant_(network[1].weight, 1000)
    ours = explainer(network, "ig", head="regression")
    before = maps(ours, frames(1))
    (found,) = ours.explain(frames(1), ["0"], effort=Effort(precision="float16"))
    assert_close([{"ig": found.heatmaps["ig"].values}], before, 0)


def test_a_black_baseline_gives_black_corners_exactly_zero(explainer, cnn, frames):
    frame = frames(1)
    frame[:, :6, :6] = 0
    (found,) = maps(explainer(cnn(), "ig", ig_baseline="black"), frame)
    assert not found["ig"][:6, :6].any() and found["ig"][6:].all()


def test_too_few_steps_are_flagged(explainer, frames):
    steep = Around(nn.Linear(1, 1), lambda _, x: torch.sigmoid(60 * (x.mean((1, 2, 3)) + 1))[:, None])
    few, many = (
        explainer(steep, "ig", head="regression", ig_baseline="black", ig_steps=steps).explain(
            frames(1), ["a"]
        )[0]
        for steps in (2, 200)
    )
    assert few.heatmaps["ig"].completeness_gap > 0.9
    assert many.heatmaps["ig"].completeness_gap < 1e-3


@pytest.mark.parametrize(
    "step",
    [
        lambda inner, x: inner(x) + x.mean((1, 2, 3))[:, None] ** 2,
        lambda inner, x: inner(x) * (1 + (x.detach() > 0.5).float().mean((1, 2, 3)))[:, None],
        lambda inner, x: inner(x.mul_(2)),
    ],
    ids=["second path", "second path with no gradient", "changes its input"],
)
def test_folding_leaves_a_network_with_unusual_paths_the_same(explainer, cnn, frames, step):
    tuned, plain = (
        explainer(Around(cnn(), step), "hirescam,ig", layer="inner.8", tuned=on) for on in (True, False)
    )
    assert_close(maps(tuned, frames(1)), maps(plain, frames(1)), 1e-2)


@pytest.mark.parametrize("layer", ["0", "6", "7", "8"])
def test_an_in_place_relu_after_the_layer_changes_nothing(explainer, cnn, frames, caplog, layer):
    caplog.set_level("INFO", "fundus_models.networks.folding")
    twin = explainer(cnn(inplace=False), "gradcam,hirescam", layer=layer, tuned=False)
    assert_close(maps(explainer(cnn(), "gradcam,hirescam", layer=layer), frames(2)), maps(twin, frames(2)))
    assert "untuned" not in caplog.text


def test_negative_head_weights_give_a_blank_map(explainer, cnn, frames):
    network = cnn(outputs=1)
    nn.init.constant_(network[-1].weight, -1)
    (found,) = maps(explainer(network, "gradcam,hirescam", head="regression"), frames(1))
    assert not found["gradcam"].any() and (found["hirescam"] < 0).any()


def test_maps_keep_their_scale(explainer, cnn, frames):
    strong = Around(cnn(1), lambda inner, x: 1000 * inner(x))
    (weak,), (scaled,) = (maps(explainer(one, ALL, head="regression"), frames(1)) for one in (cnn(1), strong))
    assert_close([{name: values / 1000 for name, values in scaled.items()}], [weak], 1e-2)


@pytest.mark.parametrize("size", [32, 64])
def test_a_vit_with_register_tokens(explainer, frames, size):
    network, frame, kept = vit(size), frames(1, size), []
    ours = explainer(network, "hirescam", size, target="predicted")
    network.get_submodule(ours.cam.usual[0].name).register_forward_hook(lambda *call: kept.append(call[2]))
    (gradient,) = torch.autograd.grad(network(ours.grader.inputs(frame)).max(), kept)
    expected = (gradient * kept[0])[0, 5:].sum(1).view(size // 16, size // 16).detach().numpy()
    assert ours.cam.usual[0].name == "blocks.0"
    assert_close(maps(ours, frame), [{"hirescam": expected}])


@pytest.mark.parametrize(
    ("layer", "problem"),
    [
        ("blocks.1", "gets no gradient"),
        ("head", "not a grid"),
        ("block.0", r"does not exist \(close names: blocks.0"),
    ],
)
def test_an_unusable_layer_is_refused_and_another_suggested(explainer, layer, problem):
    with pytest.raises(InputError, match=rf"{problem}.*Use 'blocks.0'"):
        explainer(vit(32), "gradcam", layer=layer)


def test_methods_that_a_network_cannot_support_are_refused(explainer, cnn, frames):
    with pytest.raises(InputError, match="no layer for Grad-CAM"):
        explainer(nn.Sequential(nn.Flatten(), nn.Linear(3 * 32 * 32, 5)), "gradcam")
    opaque = Around(cnn(), lambda inner, x: inner(torch.from_numpy(x.detach().numpy())))
    with pytest.raises(InputError, match="occlusion, lime and rise"):
        explainer(opaque, "ig")
    assert maps(explainer(opaque, "occlusion"), frames(1))[0]["occlusion"].any()


def test_channels_last_features_put_the_peak_on_the_square(explainer):
    cells = Around(nn.AvgPool2d(8), lambda pool, x: pool(x).permute(0, 2, 3, 1))
    network = nn.Sequential(cells, Around(nn.Linear(3, 1), lambda head, x: head(x.mean((1, 2)))))
    nn.init.ones_(network[1].inner.weight)
    frame = np.zeros((1, 64, 64, 3), np.uint8)
    frame[:, 8:16, 40:48] = 255
    heatmap = (
        explainer(network, "gradcam", 64, "regression", "0").explain(frame, ["a"])[0].heatmaps["gradcam"]
    )
    assert np.argwhere(heatmap.values).tolist() == [[1, 5]]
    assert heatmap.extent == (0, 0, 64, 64)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_frozen_weights_in_no_grad_mode(explainer, cnn, frames, mode):
    with mode():
        inside = maps(explainer(cnn().requires_grad_(False), ALL), frames(1))
    assert_close(inside, maps(explainer(cnn(), ALL), frames(1)), 0)


def test_the_users_module_is_left_alone(explainer, cnn, frames):
    network = cnn().train()
    before = copy.deepcopy(network)
    assert_close(maps(explainer(network, ALL), frames(1)), maps(explainer(cnn(), ALL), frames(1)), 0)
    assert repr(network) == repr(before) and network.training
    torch.testing.assert_close(network.state_dict(), before.state_dict(), rtol=0, atol=0)
    assert all(weight.requires_grad and weight.grad is None for weight in network.parameters())


def test_many_photographs_leave_no_memory_or_hooks_behind(explainer, cnn, frames):
    ours, batch = explainer(cnn(), "gradcam"), frames(100)
    maps(ours, batch)
    before = live_bytes()
    for _ in range(3):
        maps(ours, batch)
    assert live_bytes() == before
    assert not any(
        layer._forward_hooks or layer._forward_pre_hooks for layer in ours.passes.network.modules()
    )


def test_lime_is_undefined_without_superpixels_to_compare(explainer, cnn, frames):
    assert not maps(explainer(cnn(), "lime", lime_superpixels=1), frames(1))[0]["lime"].any()
    assert not maps(explainer(cnn(), "lime"), np.full((1, 32, 32, 3), 120, np.uint8))[0]["lime"].any()


@pytest.mark.parametrize(
    ("method", "setting"), [("rise", "rise_masks"), ("lime", "lime_samples"), ("ig", "ig_steps")]
)
def test_peak_memory_does_not_grow_with_the_samples(explainer, cnn, frames, method, setting):
    class Peak(TorchDispatchMode):
        """Follows the bytes in the tensors that are alive."""

        def __init__(self):
            super().__init__()
            self.alive, self.most = {}, 0

        def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
            result = operation(*arguments, **keywords or {})
            if isinstance(result, torch.Tensor):
                storage = result.untyped_storage()
                self.alive[storage.data_ptr()] = StorageWeakRef(storage), storage.nbytes()
                self.alive = {key: held for key, held in self.alive.items() if not held[0].expired()}
                self.most = max(self.most, sum(size for _, size in self.alive.values()))
            return result

    def peak(samples):
        ours = explainer(cnn(), method, **{setting: samples})
        ours.passes.batches.size = 100
        with Peak() as memory:
            maps(ours, frames(1))
        return memory.most

    assert peak(4000 if method == "rise" else 600) <= 1.02 * peak(200)


@pytest.mark.parametrize("allowed", [True, False])
def test_tf32_is_set_for_a_block_and_then_put_back(allowed):
    def switches():
        return torch.backends.cudnn.allow_tf32, torch.backends.cuda.matmul.allow_tf32

    before = switches()
    with tf32(torch.device("cuda"), allowed):
        assert switches() == (allowed, allowed)
    assert switches() == before
