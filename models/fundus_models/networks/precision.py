"""The number formats that a device can compute in."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from fundus_models.exchange import Precision


def has_bfloat16() -> bool:
    """Whether this CPU multiplies bfloat16 in hardware. Elsewhere it is emulated, and slower than float32."""
    return torch.cpu._is_avx512_bf16_supported()


def faster_precisions(device: torch.device) -> list[Precision]:
    if device.type == "cuda":
        return ["float16", "bfloat16", "tf32"]
    return ["bfloat16"] if has_bfloat16() else []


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
