"""U-Nets: a timm encoder, one of three decoders, and one output layer per kernel size."""

from collections.abc import Mapping, Sequence

import timm
import torch
from torch import nn
from torch.nn import functional

from fundus_models.errors import InputError
from fundus_models.networks.pretrained import timm_arguments
from fundus_models.specs import UNet

STRIDE = 32

# These Inception-v3 layers do not pad, which would shift each skip connection against the next.
_UNPADDED = ("Conv2d_1a_3x3", "Conv2d_2a_3x3", "Pool1", "Conv2d_4a_3x3", "Pool2", "Mixed_6a", "Mixed_7a")


class UNetwork(nn.Module):
    """Maps (n, 3, h, w), sides multiples of STRIDE, to logits (n, kernels, classes, h, w).

    With `exclusive`, the last class is the background.
    """

    def __init__(self, spec: UNet, regions: int, pretrained: bool | str = False) -> None:
        super().__init__()
        self.exclusive = spec.exclusive
        self.encoder = timm.create_model(
            spec.encoder, features_only=True, **timm_arguments(spec.encoder, pretrained)
        )
        if self.encoder.feature_info.reduction() != [2, 4, 8, 16, STRIDE]:
            raise InputError(f"{spec.encoder} lacks features at strides 2 to 32. Try a ResNet or MobileNet.")
        if spec.encoder.startswith("inception_v3"):
            for name in _UNPADDED:
                self.encoder[name].register_forward_pre_hook(_pad_input)
        self.decoder = _decoder(spec, self.encoder.feature_info.channels())
        self.upscale = upscale = 2 if spec.decoder == "light" else 1
        classes = regions + 1 if spec.exclusive else regions
        self.heads = nn.ModuleList()
        for kernel in spec.kernels:
            layer = nn.Conv2d(spec.channels[-1], classes * upscale**2, kernel, padding="same")
            # Regions are rare; starting from that saves the first epochs.
            nn.init.constant_(layer.bias[: regions * upscale**2], -4)  # type: ignore[index]
            self.heads.append(nn.Sequential(layer, nn.PixelShuffle(upscale)))

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        features = self.decoder([inputs, *self.encoder(inputs)])
        return torch.stack([head(features) for head in self.heads], dim=1)

    @torch.no_grad()
    def rescale(self, region: int, slope: float, offset: float) -> None:
        """From now on, that region's logits are `slope` times what they were, plus `offset`."""
        channels = self._channels(region)
        for name, values in self.heads.named_parameters():
            values[channels] = slope * values[channels] + (offset if name.endswith("bias") else 0)

    @torch.no_grad()
    def take_weights(self, other: nn.Module, regions: Mapping[int, int]) -> None:
        """Copy a network that differs only in its regions. `regions` maps this one's to the other's."""
        theirs = other.state_dict()
        for name, values in self.state_dict().items():
            if name.startswith("heads."):
                for own, source in regions.items():
                    values[self._channels(own)] = theirs[name][self._channels(source)]
            else:
                values.copy_(theirs[name])

    def _channels(self, region: int) -> slice:
        """Of an output layer, before its pixels are shuffled."""
        return slice(region * self.upscale**2, (region + 1) * self.upscale**2)


def region_probabilities(logits: torch.Tensor, exclusive: bool) -> torch.Tensor:
    """A UNetwork's logits as (n, regions, h, w), averaged over its output layers."""
    each = logits.softmax(2)[:, :, :-1] if exclusive else logits.sigmoid()
    return each.mean(1) if each.shape[1] > 1 else each[:, 0]


def _pad_input(_: nn.Module, inputs: tuple[torch.Tensor]) -> torch.Tensor:
    return functional.pad(inputs[0], (1, 1, 1, 1))


def _block(inputs: int, outputs: int, kernel: int, activation: nn.Module, groups: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, groups=groups, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), activation)


def _decoder(spec: UNet, encoder_channels: Sequence[int]) -> nn.Module:
    if spec.decoder == "light":
        return _LightDecoder(encoder_channels[::-1], spec.channels)
    # Imported here because it takes seconds, and the starter does not need it.
    from segmentation_models_pytorch.decoders.unet.decoder import UnetDecoder

    decoder = UnetDecoder([3, *encoder_channels], spec.channels)
    if spec.decoder == "plain":
        return decoder
    for block, width in zip(decoder.blocks, spec.channels, strict=True):
        joined = block.conv1[0].in_channels
        block.conv1 = _block(joined, joined, 3, nn.LeakyReLU(0.3), groups=joined)
        block.conv2 = _block(joined, width, 3, nn.LeakyReLU(0.3)).append(nn.Dropout2d(0.1))
    return nn.Sequential(decoder, _block(spec.channels[-1], spec.channels[-1], 3, nn.LeakyReLU(0.3)))


class _LightDecoder(nn.Module):
    """Adds each skip connection rather than concatenating it, with one 3x3 convolution a level."""

    def __init__(self, skips: Sequence[int], widths: Sequence[int]) -> None:
        super().__init__()
        self.lateral = nn.ModuleList(
            _block(skip, width, 1, nn.Identity()) for skip, width in zip(skips, widths, strict=True)
        )
        self.mix = nn.ModuleList(
            _block(width, narrower, 3, nn.ReLU(inplace=True))
            for width, narrower in zip(widths, [*widths[1:], widths[-1]], strict=True)
        )

    def forward(self, features: list[torch.Tensor]) -> torch.Tensor:
        mixed = None
        for skip, lateral, mix in zip(features[:0:-1], self.lateral, self.mix, strict=True):
            joined = lateral(skip)
            if mixed is not None:
                joined = joined + functional.interpolate(mixed, scale_factor=2)
            mixed = mix(joined)
        assert mixed is not None
        return mixed
