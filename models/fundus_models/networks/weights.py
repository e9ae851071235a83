"""Between a module and the bytes of a safetensors file."""

import safetensors.torch
import torch
from torch import nn

from fundus_models.errors import InputError


def dump_weights(module: nn.Module, half: bool = False) -> bytes:
    """With `half`, kernels are stored as float16. Norm statistics are not: they can overflow it."""
    tensors = {}
    for name, tensor in module.state_dict().items():
        dtype = torch.float16 if half and tensor.ndim > 1 and tensor.is_floating_point() else tensor.dtype
        tensors[name] = stored = tensor.to("cpu", dtype, copy=True).contiguous()
        if half and dtype == torch.float32:  # A dead channel's statistics are subnormal, which slows a CPU.
            stored[stored.abs() < 1e-30] = 0
    return safetensors.torch.save(tensors)


def load_weights(module: nn.Module, weights: bytes) -> None:
    try:
        module.load_state_dict(safetensors.torch.load(weights))
    except (RuntimeError, safetensors.SafetensorError) as error:
        raise InputError(f"weights.safetensors is damaged, or is another model's: {error}") from error
