"""Networks in other libraries' files, and checkpoints as they are really saved."""

import collections
import os
import pickle
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest
import timm
import torch
import torchvision
from PIL import Image
from torch import nn

from fundus_audit import Audit
from fundus_models.attribution.explainer import Explainer
from fundus_models.attribution.methods import AttributionSettings
from fundus_models.bundle import ModelBundle
from fundus_models.errors import InputError
from fundus_models.imaging.photograph import PhotographFile

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
FOLDERS = ["Mild", "Moderate", "No_DR", "Proliferate_DR", "Severe"]


@pytest.fixture
def assert_same_model(eyes, plain_gradcam):
    def check(grader, network, layer, **layout):
        frames = np.stack(
            [grader.frame(PhotographFile(str(path))) for path in sorted(eyes.glob("*.jpg"))[:3]]
        )
        ours, inputs = Explainer(grader, AttributionSettings(ig_steps=2)), grader.inputs(frames)
        ours.passes.batches.mixes_photographs = True
        found, wanted = ours.explain(frames, "abc"), network(inputs.contiguous())
        wanted = getattr(wanted, "logits", wanted).detach()
        np.testing.assert_allclose([each.prediction.outputs for each in found], wanted, atol=1e-4)
        assert all(each.heatmaps["ig"].values.any() for each in found)
        theirs = plain_gradcam(network, layer, inputs[2:], rectified=False, **layout)
        np.testing.assert_allclose(
            found[2].heatmaps["gradcam"].values, theirs.relu(), atol=2e-3 * theirs.abs().max()
        )
        assert theirs.max() > 0

    return check


def cnn():
    layers = [nn.Conv2d(3, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.ReLU6(), nn.Conv2d(8, 8, 3, 2, 1), nn.GELU()]
    network = nn.Sequential(nn.Sequential(*layers), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 5))
    network[-1].weight.data[0] = -network[-1].weight.data[0].abs()
    return network.eval()


class Around(nn.Module):
    def __init__(self, inner, step):
        super().__init__()
        self.inner, self.step = inner, step

    def forward(self, inputs):
        return self.step(self.inner, inputs)


def test_torchvision_by_name(imported, refusal, assert_same_model):
    network = torchvision.models.squeezenet1_1(num_classes=5).eval()
    torch.save(network.state_dict(), "w.pt")
    assert_same_model(
        imported("--torchvision squeezenet1_1 --weights w.pt --size 96"), network, network.classifier[2]
    )
    assert "Close names: squeezenet1_1" in refusal("--torchvision squezenet1_1 --weights w.pt --size 96")
    assert "transform_input" in refusal("--torchvision inception_v3 --weights w.pt --size 299")


@pytest.mark.parametrize("family", ["ViT", "ResNet"])
def test_hugging_face_with_its_processor_and_labels(imported, assert_same_model, eyes, family):
    import transformers

    if family == "ViT":
        sizes = {"hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2, "intermediate_size": 32}
        config = transformers.ViTConfig(image_size=64, patch_size=8, num_labels=5, **sizes)
        network, processor = (
            transformers.ViTForImageClassification(config),
            transformers.ViTImageProcessor(size=64),
        )
        layer = [each for each in network.modules() if type(each).__name__ == "ViTLayer"][-2]
        layout = {"grid": lambda tokens: tokens[:, 1:].unflatten(1, (8, 8)).permute(0, 3, 1, 2)}
    else:
        config = transformers.ResNetConfig(
            embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1], num_labels=5
        )
        network, layout = transformers.ResNetForImageClassification(config), {}
        processor, layer = (
            transformers.ConvNextImageProcessor(size={"shortest_edge": 64}),
            network.resnet.encoder.stages[-1],
        )
        network.classifier[1].weight.data[0] = -0.1  # so that its map is not blank
    network.eval().save_pretrained("mine")
    processor.save_pretrained("mine")
    grader, path = imported("--hf mine"), next(eyes.glob("*.jpg"))
    own = processor(Image.open(path), return_tensors="pt").pixel_values
    assert grader.inputs(grader.frame(PhotographFile(str(path)))[None]).equal(own)
    assert_same_model(grader, network, layer, **layout)

    network.config.id2label = dict(enumerate(FOLDERS))
    network.save_pretrained("mine")
    assert imported("--hf mine", "named").spec.head.order == (2, 0, 1, 4, 3)
    network.base_model.save_pretrained("mine")
    with pytest.raises(SystemExit, match="lacks classifier"):
        imported("--hf mine", "headless")


@pytest.mark.parametrize(
    "way", ["fixed batch", "as from Keras", pytest.param("today's exporter", marks=pytest.mark.slow)]
)
def test_onnx_gets_gradients(imported, assert_same_model, way):
    network, example = cnn(), torch.randn(2, 3, 64, 64)
    if way == "as from Keras":
        keras = Around(network, lambda net, x: net(x.permute(0, 3, 1, 2)))
        options = {
            "dynamo": False,
            "opset_version": 15,
            "input_names": ["x"],
            "dynamic_axes": {"x": {0: "n"}},
        }
        torch.onnx.export(keras.eval(), (example.permute(0, 2, 3, 1),), "m.onnx", **options)
    else:
        torch.onnx.export(network, (example,), "m.onnx", dynamo=way != "fixed batch")
    assert_same_model(imported("--onnx m.onnx --size 64"), network, network[0])
    assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"


def test_extra_onnx_inputs_are_named_and_the_remedy_works(imported, refusal, assert_same_model):
    class Normalised(nn.Sequential):
        def forward(self, images, mean, variance):
            return super().forward(((images - mean) / variance.sqrt()).permute(0, 3, 1, 2))

    network, constants = cnn(), {"mean": torch.rand(1, 1, 1, 3), "variance": 1 + torch.rand(1, 1, 1, 3)}
    keras, example = Normalised(network).eval(), (torch.randn(1, 64, 64, 3), *constants.values())
    torch.onnx.export(keras, example, "m.onnx", dynamo=False, input_names=["images", *constants])
    said = refusal("--onnx m.onnx --size 64")
    assert "'mean' of shape [1, 1, 1, 3], 'variance' of shape [1, 1, 1, 3]" in said and "from_array" in said

    model = onnx.load("m.onnx")
    for name, value in constants.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(value.numpy(), name))
    onnx.save(model, "m.onnx")
    whole = Around(keras, lambda net, x: net(x.permute(0, 2, 3, 1), **constants))
    assert_same_model(imported("--onnx m.onnx --size 64"), whole, network[0])


def test_onnx_that_does_not_convert_gets_the_verdict_and_maps_that_need_no_gradient(imported, eyes):
    network = Around(cnn(), lambda net, x: (10 * net(x).triu(-9)).softmax(1)).eval()
    torch.onnx.export(network, (torch.randn(1, 3, 32, 32),), "m.onnx", dynamo=False)
    grader = imported("--onnx m.onnx --size 32")
    few = {
        "occlusion_cells": 3,
        "rise_masks": 4,
        "score_size": 64,
        "dust": False,
        "sample": 6,
        "max_sample": 6,
    }
    result = Audit("bundle", None, **few).run(eyes, limit=10)
    own = network(grader.inputs(grader.frame(PhotographFile(result.images.path[0]))[None]))[0]
    assert result.predictions.probabilities[0] == pytest.approx(own.tolist(), abs=1e-5)
    assert (
        set(result.scores.method) == {"occlusion"} and result.summary["grounds"]["bundle"]["photographs"] == 6
    )
    assert "because it does not convert from ONNX to PyTorch" in str(result) and "Trilu" in str(result)
    assert (
        Audit("bundle", None, methods="rise", **few).run(eyes, limit=1).table("heatmaps").method[0] == "rise"
    )
    with pytest.raises(InputError, match=r"cannot have Grad-CAM.*occlusion, lime, rise"):
        Audit("bundle", None, methods="gradcam")


def test_torch_export_opens_and_torchscript_is_named(imported, refusal, assert_same_model):
    network = cnn()
    torch.export.save(torch.export.export(network, (torch.randn(2, 3, 64, 64),)), "m.pt2")
    assert_same_model(imported("--exported m.pt2 --size 64"), network, network[0])
    assert "Give it with --exported" in refusal("--timm test_resnet --weights m.pt2 --size 64")
    with zipfile.ZipFile("m.pt", "w") as script:
        for name in ("data.pkl", "constants.pkl", "code/__torch__.py"):
            script.writestr(f"m/{name}", b"")
    assert "is TorchScript" in refusal("--timm test_resnet --weights m.pt --size 64")
    assert "is TorchScript" in refusal("--exported m.pt --size 64")


class Trap:
    def __init__(self, call=Path.touch):
        self.call = call

    def __reduce__(self):
        return self.call, (Path("sprung").absolute(),)


def test_an_exported_programs_pickles_are_not_run(imported):
    torch.export.save(torch.export.export(cnn(), (torch.randn(2, 3, 64, 64),)), "clean.pt2")
    torch.save(Trap(), "trap.pt")
    with zipfile.ZipFile("clean.pt2") as clean, zipfile.ZipFile("m.pt2", "w") as trapped:
        for name in clean.namelist():
            trapped.writestr(
                name, Path("trap.pt").read_bytes() if "sample_inputs" in name else clean.read(name)
            )
    imported("--exported m.pt2 --size 64")
    assert not Path("sprung").exists()


class Settings(dict):
    pass


def under(prefix, state):
    return {f"{prefix}{name}": tensor for name, tensor in state.items()}


BESIDE = {
    "kappa": np.mean([0.8, 0.9]),
    "confusion": np.eye(5),
    "folder": Path("runs"),
    "history": collections.defaultdict(list, loss=[1.0]),
    "recent": collections.deque([1, 2]),
    "hyper_parameters": Settings(rate=0.1, loss=nn.CrossEntropyLoss(torch.ones(5)), table=pd.Series([1])),
    "device": torch.device("cpu"),
    "anything": Trap(),
}
CHECKPOINTS = {
    "other objects": lambda state: {"model": state, **BESIDE},
    "Lightning": lambda state: {"state_dict": under("net.", state) | {"criterion.weight": torch.ones(5)}},
    "AveragedModel": lambda state: {"n_averaged": torch.tensor(7)} | under("module.", state),
    "a tuple": lambda state: (state, 12),
    "the same weights twice": lambda state: {"last": state, "best": dict(state)},
}


@pytest.mark.parametrize("kind", CHECKPOINTS)
def test_checkpoints_as_they_are_saved(imported, kind):
    network = timm.create_model("test_resnet", num_classes=5)
    ways = [{}, {"pickle_protocol": pickle.HIGHEST_PROTOCOL}, {"_use_new_zipfile_serialization": False}]
    for options in ways if kind == "other objects" else ways[:1]:
        torch.save(CHECKPOINTS[kind](network.state_dict()), "w.ckpt", **options)
        found = imported("--timm test_resnet --weights w.ckpt --size 32").network
        torch.testing.assert_close(found.state_dict(), network.state_dict(), rtol=0, atol=0)
    assert not Path("sprung").exists()


def test_what_may_matter_in_a_checkpoint_is_not_passed_over(imported, refusal):
    state, flags = (
        timm.create_model("test_resnet", num_classes=5).state_dict(),
        "--timm test_resnet --size 32",
    )
    torch.save({"state_dict": under("net.", state) | {"mean": torch.ones(3)}}, "w.pt")
    assert "--weights-prefix state_dict.net." in refusal(f"{flags} --weights w.pt")
    assert imported(f"{flags} --weights w.pt --weights-prefix state_dict.net").network.fc.bias.equal(
        state["fc.bias"]
    )
    torch.save({"model": state, "note": Trap(os.system)}, "w.pt")
    assert "Do not trust" in refusal(f"{flags} --weights w.pt")


WRAPPED = """
import timm, torch, small, big, installed
class Wrapper(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("scale", torch.tensor(2.0))
        self.inner = timm.create_model("test_resnet", num_classes=5)
    def forward(self, inputs):
        return self.inner(inputs) * self.scale
"""


def test_a_network_wrapped_since_training_carries_only_its_own_code(imported, monkeypatch, tmp_path_factory):
    library = tmp_path_factory.mktemp("library")
    files = ["small/__init__.py", "big/__init__.py", *(f"big/m{k}.py" for k in range(200)), "installed.py"]
    for name in [*files, "installed-1.0.dist-info/RECORD"]:
        (library / name).parent.mkdir(exist_ok=True)
        (library / name).write_text("installed.py,,\n" * name.endswith("RECORD"))
    monkeypatch.setenv("PYTHONPATH", str(library))
    monkeypatch.syspath_prepend(library)
    network = timm.create_model("test_resnet", num_classes=5)
    torch.save(under("module.", network.state_dict()), "w.pt")
    Path("mine.py").write_text(WRAPPED)
    grader = imported("--factory mine.py:Wrapper --weights w.pt --size 32")
    assert grader.network.inner.fc.weight.equal(network.fc.weight) and grader.network.scale == 2
    assert set(ModelBundle.read("bundle").grader.network.sources) == {"mine.py", "small/__init__.py"}
