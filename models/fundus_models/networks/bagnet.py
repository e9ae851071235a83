"""BagNet-33 with class evidence maps (Brendel and Bethge 2019; Djoumessi et al. 2024)."""

import timm
import torch
from torch import nn
from torch.nn import functional

from fundus_models.errors import InputError
from fundus_models.networks.pretrained import timm_arguments
from fundus_models.specs import BagNetwork


class BagNet(nn.Module):
    """`evidence` gives one map per output, and the logits are their means. Names follow timm's ResNet.

    Nothing is padded, so cell i sees the BAGNET_WINDOW pixels from BAGNET_STRIDE * i, and no others.
    """

    def __init__(self, spec: BagNetwork, outputs: int) -> None:
        super().__init__()
        channels = round(64 * spec.width)
        self.conv0 = nn.Conv2d(3, channels, 1, bias=False)
        self.conv1 = nn.Conv2d(channels, channels, 3, bias=False)
        self.bn1, self.act1 = nn.BatchNorm2d(channels), nn.ReLU(inplace=True)
        for stage, (count, stride) in enumerate(zip(spec.blocks, (2, 2, 2, 1), strict=True)):
            width = round(64 * spec.width) * 2**stage
            rest = (_Bottleneck(4 * width, width) for _ in range(count - 1))
            self.add_module(
                f"layer{stage + 1}", nn.Sequential(_Bottleneck(channels, width, 3, stride), *rest)
            )
            channels = 4 * width
        self.evidence = nn.Conv2d(channels, outputs, 1)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        for layer in self.children():
            inputs = layer(inputs)
        return inputs.float().mean((2, 3))

    def get_classifier(self) -> nn.Module:
        return self.evidence


class _Bottleneck(nn.Module):
    def __init__(self, inputs: int, width: int, kernel: int = 1, stride: int = 1) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(inputs, width, 1, bias=False), nn.BatchNorm2d(width)
        self.conv2, self.bn2 = nn.Conv2d(width, width, kernel, stride, bias=False), nn.BatchNorm2d(width)
        self.conv3, self.bn3 = nn.Conv2d(width, 4 * width, 1, bias=False), nn.BatchNorm2d(4 * width)
        self.act1, self.act2, self.act3 = (nn.ReLU(inplace=True) for _ in range(3))
        self.stride, self.downsample = stride, None
        if kernel > 1:
            self.downsample = nn.Sequential(
                nn.Conv2d(inputs, 4 * width, 1, bias=False), nn.BatchNorm2d(4 * width)
            )

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        branch = self.act1(self.bn1(self.conv1(inputs)))
        branch = self.bn3(self.conv3(self.act2(self.bn2(self.conv2(branch)))))
        if self.downsample:
            centres = inputs[..., 1 : -1 : self.stride, 1 : -1 : self.stride]
            inputs = self.downsample(centres.contiguous(memory_format=torch.channels_last))
        return self.act3(branch + inputs)


def build_bagnet(spec: BagNetwork, outputs: int, pretrained: bool | str) -> BagNet:
    """No hub has BagNet's own ImageNet weights, so `pretrained` starts from ResNet-50's."""
    network = BagNet(spec, outputs)
    if not pretrained:
        return network
    if spec != BagNetwork():
        raise InputError("Only the full-size BagNet can start from ResNet-50. Set `pretrained: false`.")
    name = "resnet50.a1_in1k"
    weights = timm.create_model(name, num_classes=0, **timm_arguments(name, pretrained)).state_dict()
    own = network.state_dict()
    # The 1x1 stem passes the colours on, and the 3x3 stem is ResNet's 7x7 one, shrunk.
    weights["conv0.weight"] = torch.eye(64, 3)[..., None, None]
    shrunk = functional.adaptive_avg_pool2d(weights["conv1.weight"], 3) * (7 / 3) ** 2
    weights["conv1.weight"] = functional.pad(shrunk, (0, 0, 0, 0, 0, 61))
    centre_taps = {key: w[..., 1:2, 1:2] for key, w in weights.items() if w.shape != own[key].shape}
    network.load_state_dict(own | weights | centre_taps)
    return network
