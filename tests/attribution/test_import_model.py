import argparse
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from PIL import Image
from torchvision import transforms
from torchvision.models import DenseNet

from fundus_audit.cli import main
from fundus_models.attribution.explainer import Explainer
from fundus_models.attribution.methods import AttributionSettings
from fundus_models.bundle import ModelBundle
from fundus_models.grader import Grader

FACTORY = """
import torch
from torch import nn

def build():
    torch.manual_seed(0)
    return {}
"""
POOLED = "nn.Conv2d(3, 4, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten()"


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def trained(as_trained):
    network = as_trained(timm.create_model("test_resnet", num_classes=5))
    network.fc.weight.data *= 10
    torch.save(network.state_dict(), "weights.pt")
    return network


def imported(flags, out="bundle"):
    main(["import-model", *flags.split(), "--out", out, *([] if "--size" in flags else ["--size", "64"])])
    return Grader.load(ModelBundle.read(out))


def refusal(flags):
    with pytest.raises(SystemExit) as stopped:
        imported(flags)
    assert not Path("bundle").exists()
    return str(stopped.value)


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


def assert_explains_like(grader, network, frames):
    frame = frames(1, grader.spec.preprocessing.size)
    (found,) = Explainer(grader, AttributionSettings(methods="hirescam,ig", ig_steps=2)).explain(frame, ["a"])
    np.testing.assert_allclose(
        found.prediction.outputs, network.eval()(grader.inputs(frame)).detach().ravel(), atol=1e-4
    )
    assert all(heatmap.values.any() for heatmap in found.heatmaps.values())


def test_a_timm_vit_at_a_size_of_its_own(frames, capsys):
    network = timm.create_model("test_vit", num_classes=5, img_size=48)
    safetensors.torch.save_file(network.state_dict(), "vit.safetensors")
    grader = imported("--timm test_vit --weights vit.safetensors --size 48 --mean 0.5 --std 0.2,0.3,0.4")
    assert_explains_like(grader, network, frames)
    assert (grader.spec.preprocessing.mean, grader.spec.preprocessing.std) == ((0.5,) * 3, (0.2, 0.3, 0.4))
    assert "blocks.4, 3 x 3 cells" in capsys.readouterr().out


def test_a_torchvision_densenet(frames, as_trained):
    network = as_trained(DenseNet(4, (1, 1), 8, num_classes=2))
    torch.save(network.state_dict(), "dense.pth")
    write(
        "net.py",
        "import torchvision" + FACTORY.format("torchvision.models.DenseNet(4, (1, 1), 8, num_classes=2)"),
    )
    grader = imported("--factory net.py:build --weights dense.pth --positive-from 2")
    assert_explains_like(grader, network, frames)
    assert (grader.spec.head.classes, grader.spec.head.positive_from) == (("no DR", "DR"), 2)


@pytest.mark.parametrize(
    ("outputs", "flags", "kind"),
    [
        (1, "", "regression"),
        (1, "--head ordinal --cut-points 0.6,1.4,2.5,3.2", "ordinal"),
        (1, "--head binary", "binary"),
        (1, "--classes healthy,referable", "binary"),
        (3, "--head multilabel --classes normal,DR,glaucoma", "multilabel"),
    ],
)
def test_heads(frames, outputs, flags, kind):
    squeeze = ", nn.Flatten(0)" if outputs == 1 else ""
    write("net.py", FACTORY.format(f"nn.Sequential({POOLED}, nn.Linear(4, {outputs}){squeeze})"))
    grader = imported(f"--factory net.py:build {flags}")
    assert grader.spec.head.kind == kind
    assert_explains_like(grader, grader.network, frames)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda state: {f"module.{name}": tensor for name, tensor in state.items()},
        lambda state: {f"_orig_mod.{name}": tensor for name, tensor in state.items()},
        lambda state: {"state_dict": {f"model.{name}": tensor for name, tensor in state.items()}, "epoch": 3},
        lambda state: {
            "model": state,
            "optimizer": {"state": {0: {"step": torch.ones(1)}}},
            "args": argparse.Namespace(),
        },
    ],
    ids=["DataParallel", "compiled", "Lightning", "trainer"],
)
def test_prefixed_weights_give_identical_outputs(trained, wrap):
    torch.save(wrap(trained.state_dict()), "weights.pt")
    inputs = torch.randn(1, 3, 64, 64)
    assert imported("--timm test_resnet --weights weights.pt").network(inputs).equal(trained(inputs))


def test_two_sets_of_weights_need_a_choice(trained):
    average = {name: tensor * 0.5 for name, tensor in trained.state_dict().items()}
    torch.save({"model": trained.state_dict(), "ema": average}, "weights.pt")
    assert "ema., model." in refusal("--timm test_resnet --weights weights.pt")
    grader = imported("--timm test_resnet --weights weights.pt --weights-prefix ema")
    assert grader.network.fc.weight.equal(average["fc.weight"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda state: state.pop("bn1.running_mean"), "lacks bn1.running_mean"),
        (lambda state: state.update({"neck.weight": torch.ones(1)}), "no place for neck.weight"),
        (lambda state: state.update({"bn1.bias": torch.ones(1)}), "shapes differ for bn1.bias"),
        (lambda state: [state.pop("fc.weight"), state.pop("fc.bias")], "no classification head"),
        (lambda state: state["fc.bias"].fill_(torch.nan), "not finite"),
    ],
)
def test_weights_that_do_not_fit_are_refused(trained, change, message):
    change(state := trained.state_dict())
    torch.save(state, "weights.pt")
    write("net.py", "import timm" + FACTORY.format("timm.create_model('test_resnet', num_classes=5)"))
    for network in "--timm test_resnet", "--factory net.py:build":
        assert message in refusal(f"{network} --weights weights.pt")


def test_a_pickled_module_is_refused(trained):
    torch.save(trained, "weights.pt")
    assert "pickled timm.models.resnet.ResNet" in refusal("--timm test_resnet --weights weights.pt")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--timm test_resnet", "needs --weights"),
        ("--timm test_resnit --weights weights.pt", "Close names: test_resnet"),
        ("--timm test_vit --weights weights.pt", "another network's"),
        ("--timm test_resnet --weights weights.pt --mean 124,116,104", "by 255"),
        ("--timm test_resnet --weights weights.pt --layer fc", "Use 'layer4'"),
        ("--timm test_resnet --weights weights.pt --head binary", "needs 1 outputs, but the network has 5"),
        ("--factory net.py", "FILE.py:FUNCTION"),
    ],
)
def test_wrong_flags_are_refused(trained, flags, message):
    assert message in refusal(flags)


@pytest.mark.parametrize(
    ("network", "message"),
    [
        (f"nn.Sequential({POOLED}, nn.Linear(4, 1000))", "has 1000 outputs"),
        (
            f"nn.Sequential(nn.BatchNorm2d(3, track_running_stats=False), {POOLED})",
            "other images in its batch",
        ),
        ("nn.Conv2d(3, 4, 3)", "shape (2, 4, 62, 62)"),
        ("nn.Sequential(nn.Flatten(), nn.Linear(3 * 32 * 32, 5))", "Check --size"),
        ("[torch.seed(), nn.Conv2d(3, 4, 3)][1]", "random weights"),
        ("open('net.py')", "read no files"),
    ],
)
def test_networks_that_would_be_audited_wrongly_are_refused(network, message):
    write("net.py", FACTORY.format(network))
    assert message in refusal("--factory net.py:build")


def write_project(folder, gain):
    write(f"{folder}/make.py", "import models.net\ndef build():\n    return models.net.Net()\n")
    write(f"{folder}/models/__init__.py", "")
    write(f"{folder}/models/unrelated.py", "")
    write(f"{folder}/models/parts/head.py", "from torch.nn import Linear")
    write(f"{folder}/models/constants.py", f"GAIN = {gain}")
    write(
        f"{folder}/models/net.py",
        """
from torch import nn
from .parts import head

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = head.Linear(3, 1, bias=False)
        nn.init.ones_(self.head.weight)

    def forward(self, inputs):
        from models.constants import GAIN
        return GAIN * self.head(inputs.mean((2, 3)))
""",
    )


def test_two_bundles_each_carry_their_own_models_package():
    for gain in 1, 10:
        write_project("project", gain)
        imported("--factory project/make.py:build --head regression", out=f"times{gain}")
        shutil.rmtree("project")
    graders = [Grader.load(ModelBundle.read(name)) for name in ("times1", "times10")]
    assert [grader.network(torch.ones(1, 3, 4, 4)).item() for grader in graders] == [3, 30]
    assert "models/unrelated.py" not in graders[0].spec.network.sources
    assert "models.net" not in sys.modules


@pytest.mark.slow
def test_a_factory_loads_in_a_process_that_never_had_its_files():
    write_project("project", 2)
    imported("--factory project/make.py:build --head regression")
    shutil.rmtree("project")
    code = (
        "import torch; from fundus_models.grader import Grader, ModelBundle;"
        "print(Grader.load(ModelBundle.read('bundle')).network(torch.ones(1, 3, 4, 4)).item())"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "6.0\n"


@pytest.fixture
def own_logits(trained):
    """From the user's own torchvision pipeline, which squeezes the whole photograph square."""
    Path("photos").mkdir()
    y, x = np.mgrid[:120, :240]
    steps = transforms.Resize((64, 64)), transforms.ToTensor()
    prepare = transforms.Compose([*steps, transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))])
    logits = []
    for k in range(4):
        disc = (np.hypot(x - 120, y - 60) < 55)[..., None] * np.array(
            [240 - 30 * k, 60 + 50 * k, 50], np.uint8
        )
        Image.fromarray(disc).save(f"photos/eye{k}.png")
        logits.append(trained(prepare(Image.fromarray(disc))[None])[0].detach())
    return torch.stack(logits)


def write_table(header, values):
    rows = [header, *([f"eye{k}", *row] for k, row in enumerate(values.tolist()))]
    write("mine.csv", "\n".join(";".join(map(str, row)) for row in rows))


CHECKED = "--timm test_resnet --weights weights.pt --predictions mine.csv --data photos --tolerance 0.005"


@pytest.mark.parametrize("form", ["logit", "Prob "])
def test_the_users_own_outputs_catch_wrong_preprocessing(own_logits, capsys, form):
    write_table(
        ["File", *(f"{form}{k}" for k in range(5))], own_logits if form == "logit" else own_logits.softmax(1)
    )
    assert "It matches with --crop none" in refusal(CHECKED)
    assert "Check --size, --mean" in refusal(f"{CHECKED} --crop none --mean 0 --std 1")
    imported(f"{CHECKED} --crop none")
    assert "the same grade to all 4 photographs, and outputs within" in capsys.readouterr().out


def test_the_users_own_classes_are_checked(own_logits):
    write_table(["image", "prediction"], own_logits.argmin(1, keepdim=True))
    assert "does not match" in refusal(f"{CHECKED} --crop none")
    write_table(["image", "prediction"], own_logits.argmax(1, keepdim=True))
    assert imported(f"{CHECKED} --crop none").spec.preprocessing.crop == "none"
