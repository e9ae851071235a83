import pytest
import segmentation_models_pytorch as smp
import timm
import torch
import torchvision
from torch import nn

from fundus_models.networks.folding import folded as fold
from fundus_models.networks.tracing import input_gradient, relative_error


def errors(ours, reference, inputs):
    """Of the outputs, of their gradient, and of the outputs when no gradient is wanted."""
    inputs = inputs.requires_grad_()
    found, wanted = ours(inputs), reference(inputs)
    gradients = input_gradient(found, inputs), input_gradient(wanted, inputs)
    with torch.no_grad():
        return relative_error(found, wanted), relative_error(*gradients), relative_error(ours(inputs), wanted)


def count(network, kind):
    return sum(isinstance(layer, kind) for layer in network.modules())


@pytest.mark.parametrize(
    "build",
    [
        lambda: timm.create_model("test_efficientnet"),
        lambda: timm.create_model("test_resnet"),
        lambda: torchvision.models.mobilenet_v3_small(),
        lambda: smp.Unet("resnet18", 3, None, decoder_channels=(16, 8, 8)),
    ],
    ids=["timm BatchNormAct2d", "timm ResNet", "torchvision", "U-Net"],
)
@pytest.mark.parametrize("capability", ["AVX2", "AVX512"])
def test_every_norm_is_folded_and_nothing_changes_on_other_inputs(as_trained, build, capability, monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: capability)
    network = as_trained(build())
    tuned = fold(network, torch.randn(1, 3, 64, 64), gradients=True)
    outputs, gradients, without = errors(tuned, network, torch.randn(2, 3, 96, 64))
    assert max(outputs, without) < 1e-4 and gradients < 1e-2
    assert count(network, nn.BatchNorm2d)
    unused = "layer" if isinstance(network, smp.Unet) else "none"
    assert all(unused in name for name, layer in tuned.named_modules() if isinstance(layer, nn.BatchNorm2d))


class Quirky(nn.Module):
    def __init__(self, step):
        super().__init__()
        self.conv, self.norm, self.step = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), step

    def forward(self, inputs):
        return self.step(self, self.conv(inputs))


@pytest.mark.parametrize(
    ("step", "folded"),
    [
        (lambda self, x: self.norm(x) + x, False),
        (lambda self, x: self.norm(x) + (x - x.detach()), False),
        (lambda self, x: self.norm(x.add_(1)), False),
        (lambda self, x: self.norm(x).view(len(x), -1), False),
        (lambda self, x: self.norm(x).to(self.conv.weight.dtype), True),
    ],
    ids=["output changes", "gradient changes", "changed in place", "needs its layout", "reads its layers"],
)
def test_folding_stops_short_of_changing_a_network(as_trained, step, folded):
    network = as_trained(Quirky(step))
    tuned = fold(network, torch.randn(1, 3, 16, 16), gradients=True)
    assert max(errors(tuned, network, torch.randn(2, 3, 16, 16))) < 1e-5
    assert count(tuned, nn.BatchNorm2d) == (not folded)
