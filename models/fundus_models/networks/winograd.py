"""3x3 convolution with a quarter of the multiplications: F(4x4, 3x3) of Lavin and Gray 2016.

Each 6x6 tile d of the input gives 4x4 outputs A [(G g G') * (B d B')] A', where g is the kernel.
"""

import torch
from torch import nn
from torch.nn import functional

_A = [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]]
_G = [[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]  # over 24
_B = [
    [4, 0, -5, 0, 1, 0],
    [0, -4, -4, 1, 1, 0],
    [0, 4, -4, -1, 1, 0],
    [0, -2, -1, 2, 1, 0],
    [0, 2, -1, -2, 1, 0],
    [0, 4, 0, -5, 0, 1],
]
# A Kronecker square applies a matrix on both sides of a flattened tile.
_OUTPUT, _KERNEL, _INPUT = (torch.kron(*[torch.tensor(rows)] * 2).float() for rows in (_A, _G, _B))


def pays(conv: nn.Conv2d, shape: torch.Size) -> bool:
    """With enough channels to repay the transforms, and tiles that reuse the weights yet fit the cache."""
    return (
        (conv.kernel_size, conv.groups) == ((3, 3), 1)
        and conv.stride == conv.padding == conv.dilation == (1, 1)
        and min(conv.in_channels, conv.out_channels) >= 128
        and 16 <= min(shape[2:]) <= max(shape[2:]) <= 64
    )


def pack(weight: torch.Tensor) -> torch.Tensor:
    """(outputs, inputs, 3, 3) kernels as (36, inputs, outputs)."""
    return (_KERNEL / 24**2 @ weight.permute(2, 3, 1, 0).reshape(9, -1)).view(36, *weight.shape[1::-1])


def convolve(inputs: torch.Tensor, packed: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
    """Channels-last (n, channels, h, w) in and out, with one pixel of zero padding."""
    count, channels, height, width = inputs.shape
    padded = functional.pad(inputs.permute(0, 2, 3, 1), (0, 0, 1, 1 + -width % 4, 1, 1 + -height % 4))
    tiles = padded.unfold(1, 6, 4).unfold(2, 6, 4).permute(4, 5, 0, 1, 2, 3)
    products = (_INPUT @ tiles.reshape(36, -1)).view(36, -1, channels) @ packed
    if bias is not None:
        products[7] += bias  # column 7 of the output transform is all ones
    down, across = tiles.shape[3:5]
    blocks = (_OUTPUT @ products.view(36, -1)).view(4, 4, count, down, across, -1)
    outputs = blocks.permute(2, 3, 0, 4, 1, 5).reshape(count, 4 * down, 4 * across, -1)
    # Not a view, which autograd would not let the next layer change in place.
    return outputs[:, :height, :width].contiguous().permute(0, 3, 1, 2).detach()
