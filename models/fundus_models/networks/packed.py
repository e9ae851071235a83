"""Stand-ins for frozen layers that give the same outputs and input gradients sooner on a CPU."""

from typing import Any

import torch
from torch import nn

from fundus_models.networks import winograd

# Each activation as oneDNN's name for it and that operation's arguments.
ACTIVATIONS: dict[type[nn.Module], tuple[str, list[float]]] = {
    nn.Identity: ("none", []),
    nn.ReLU: ("relu", []),
    nn.ReLU6: ("hardtanh", [0, 6]),
    nn.Hardswish: ("hardswish", []),
    nn.SiLU: ("swish", []),
}


def packable(module: nn.Module) -> bool:
    return (
        type(module) is nn.Conv2d
        and module.padding_mode == "zeros"
        and not isinstance(module.padding, str)
        and module.weight.device.type == "cpu"
        and torch.backends.mkldnn.is_available()
    )


class PackedConv(nn.Module):
    """`activation(conv(x))`. The weights are put in oneDNN's own layout once, rather than on every call."""

    def __init__(self, conv: nn.Conv2d, activation: type[nn.Module]) -> None:
        super().__init__()
        self.conv, self.activation = conv, activation
        self._packed: dict[tuple[bool, bool], torch.Tensor] = {}
        reach = [d * (k - 1) for d, k in zip(conv.dilation, conv.kernel_size, strict=True)]
        self._back_padding = [r - int(conv.padding[axis]) for axis, r in enumerate(reach)]

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        if not (inputs.requires_grad and torch.is_grad_enabled()):
            return self.convolve(inputs, self.activation)
        if self.activation in (nn.ReLU, nn.ReLU6):  # their slopes can be read from their outputs
            return _Differentiable.apply(inputs, self, self.activation)
        return self.activation()(_Differentiable.apply(inputs, self, nn.Identity))

    def convolve(self, inputs: torch.Tensor, activation: type[nn.Module], back: bool = False) -> torch.Tensor:
        conv = self.conv
        geometry = (self._back_padding if back else conv.padding), conv.stride, conv.dilation, conv.groups
        tiled = winograd.pays(conv, inputs.shape)
        if (back, tiled) not in self._packed:
            weight = conv.weight
            if back:
                weight = weight.unflatten(0, (conv.groups, -1)).transpose(1, 2).flatten(0, 1).flip(2, 3)
            self._packed[back, tiled] = (
                winograd.pack(weight)
                if tiled
                else torch.ops.mkldnn._reorder_convolution_weight(weight, *geometry, inputs.shape)
            )
        weight, bias = self._packed[back, tiled], None if back else conv.bias
        inputs = inputs.contiguous(memory_format=torch.channels_last)
        if tiled:
            return activation(inplace=True)(winograd.convolve(inputs, weight, bias))
        return torch.ops.mkldnn._convolution_pointwise(
            inputs, weight, bias, *geometry, *ACTIVATIONS[activation], None
        )

    def input_gradient(self, gradient: torch.Tensor, shape: torch.Size) -> torch.Tensor:
        conv = self.conv
        if conv.stride == (1, 1) and min(self._back_padding) >= 0:
            # This is a forward convolution with the kernel mirrored, and forward kernels are the fast ones.
            return self.convolve(gradient, nn.Identity, back=True)
        unread = torch.empty(shape, memory_format=torch.channels_last)
        return torch.ops.aten.convolution_backward(
            gradient, unread, conv.weight, None, conv.stride, conv.padding, conv.dilation,
            False, [0, 0], conv.groups, [True, False, False],
        )[0]  # fmt: skip


class SummedSqueezeExcite(nn.Module):
    """timm's SqueezeExcite. A mean's gradient is not channels-last, which slows every step after it."""

    def __init__(self, original: Any) -> None:
        super().__init__()
        self.excite = nn.Sequential(original.conv_reduce, original.act1, original.conv_expand, original.gate)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return inputs * self.excite(inputs.sum((2, 3), keepdim=True) / inputs.shape[2:].numel())


class _Differentiable(torch.autograd.Function):
    """Keeps a rectifier's output for the backward pass, and nothing else."""

    @staticmethod
    def forward(
        ctx: Any, inputs: torch.Tensor, conv: PackedConv, activation: type[nn.Module]
    ) -> torch.Tensor:
        outputs = conv.convolve(inputs, activation)
        ctx.conv, ctx.activation, ctx.shape = conv, activation, inputs.shape
        if activation is not nn.Identity:
            ctx.save_for_backward(outputs)
        return outputs

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        if ctx.activation is nn.ReLU:
            gradient = torch.ops.aten.threshold_backward(gradient, *ctx.saved_tensors, 0)
        elif ctx.activation is nn.ReLU6:
            gradient = torch.ops.aten.hardtanh_backward(gradient, *ctx.saved_tensors, 0, 6)
        return ctx.conv.input_gradient(gradient, ctx.shape), None, None
