import pytest
import segmentation_models_pytorch as smp
import timm
import torch
import torchvision
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from fundus_models.networks import winograd
from fundus_models.networks.packed import ACTIVATIONS, PackedConv
from fundus_models.networks.tracing import input_gradient, relative_error
from fundus_models.networks.folding import tune


def errors(ours, reference, inputs):
    """Of the outputs, of their gradient, and of the outputs when no gradient is wanted."""
    inputs = inputs.requires_grad_()
    found, wanted = ours(inputs), reference(inputs)
    gradients = input_gradient(found, inputs), input_gradient(wanted, inputs)
    with torch.no_grad():
        return relative_error(found, wanted), relative_error(*gradients), relative_error(ours(inputs), wanted)


def count(network, kind):
    return sum(isinstance(layer, kind) for layer in network.modules())


@given(
    kernel=st.sampled_from([1, 2, 3, 5, (1, 3)]),
    stride=st.integers(1, 2),
    padding=st.integers(0, 3),
    dilation=st.integers(1, 2),
    groups=st.sampled_from([1, 2, 6]),
    activation=st.sampled_from(list(ACTIVATIONS)),
)
def test_a_packed_convolution_equals_the_plain_one(kernel, stride, padding, dilation, groups, activation):
    conv = nn.Conv2d(6, 12, kernel, stride, padding, dilation, groups).requires_grad_(False)
    packed = PackedConv(conv, activation)
    for shape in (2, 6, 11, 14), (1, 6, 20, 9):
        assert max(errors(packed, nn.Sequential(conv, activation()), 8 * torch.randn(shape))) < 1e-4


@pytest.mark.parametrize("shape", [(1, 128, 16, 16), (2, 128, 17, 22)])
def test_winograd_tiles_equal_the_plain_convolution(shape):
    conv = nn.Conv2d(128, 136, 3, padding=1).requires_grad_(False)
    assert winograd.pays(conv, shape)
    ours = nn.Sequential(PackedConv(conv, nn.Identity), nn.SiLU(inplace=True))
    assert max(errors(ours, nn.Sequential(conv, nn.SiLU()), torch.randn(shape))) < 1e-4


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
def test_every_norm_is_folded_and_nothing_changes_on_other_inputs(as_trained, build):
    network = as_trained(build())
    tuned = tune(network, torch.randn(1, 3, 64, 64), gradients=True)
    outputs, gradients, without = errors(tuned, network, torch.randn(2, 3, 96, 64))
    assert max(outputs, without) < 1e-4 and gradients < 1e-2
    assert count(tuned, PackedConv) and count(network, nn.BatchNorm2d) and not count(network, PackedConv)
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
def test_tuning_stops_short_of_changing_a_network(as_trained, step, folded):
    network = as_trained(Quirky(step))
    tuned = tune(network, torch.randn(1, 3, 16, 16), gradients=True)
    assert max(errors(tuned, network, torch.randn(2, 3, 16, 16))) < 1e-5
    assert count(tuned, nn.BatchNorm2d) == (not folded)
