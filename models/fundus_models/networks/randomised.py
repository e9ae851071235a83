"""The same network with what it learned destroyed (Adebayo et al. 2018)."""

import torch
from torch import nn

from fundus_models.networks.folding import frozen_copy


@torch.no_grad()
def randomised(network: nn.Module, inputs: torch.Tensor, seed: int) -> nn.Module:
    """A copy with each kernel's weights shuffled, which keeps their scale in any architecture.

    Batch norms take their statistics afresh from `inputs`, or the signal would die out or overflow.
    """
    copy, generator = frozen_copy(network), torch.Generator().manual_seed(seed)
    for weights in copy.parameters():
        if weights.ndim > 1:
            order = torch.randperm(weights.numel(), generator=generator).to(weights.device)
            weights.copy_(weights.flatten()[order].view(weights.shape))
    for norm in copy.modules():
        if isinstance(norm, nn.BatchNorm2d):
            norm.train().momentum = 1
    copy(torch.cat([inputs, inputs.flip(2, 3)]).contiguous())
    return copy.eval()
