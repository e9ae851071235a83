"""The number formats that a device can compute in."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn

from fundus_models.exchange import Precision


def has_bfloat16() -> bool:
    """Whether this CPU multiplies bfloat16 in hardware. Elsewhere it is emulated, and slower than float32."""
    return torch.cpu._is_avx512_bf16_supported()


def faster_precisions(network: nn.Module, device: torch.device) -> list[Precision]:
    """By rule and not by timing, so that the same command always gives the same numbers."""
    if device.type == "cuda":
        return ["float16", "bfloat16", "tf32"]
    # A CPU takes longer over a depthwise convolution's gradient in bfloat16 than it saves elsewhere.
    depthwise = any(isinstance(m, nn.Conv2d) and m.groups == m.in_channels > 1 for m in network.modules())
    return ["bfloat16"] if has_bfloat16() and not depthwise else []


@contextmanager
def tf32(device: torch.device, allowed: bool) -> Iterator[None]:
    """Allow or forbid a GPU to round float32 products to TF32, whatever the process has set."""
    switches: Any = (torch.backends.cudnn, torch.backends.cuda.matmul) if device.type == "cuda" else ()
    before = [switch.allow_tf32 for switch in switches]
    for switch in switches:
        switch.allow_tf32 = allowed
    try:
        yield
    finally:
        for switch, was_allowed in zip(switches, before, strict=True):
            switch.allow_tf32 = was_allowed
