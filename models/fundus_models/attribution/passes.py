"""Run a frozen network forwards and backwards, in a chosen precision."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from math import isqrt

import torch
from torch import nn

from fundus_models.exchange import Precision
from fundus_models.networks.batches import Batches
from fundus_models.networks.precision import tf32

GRADIENT_SCALE = 256  # lifts per-pixel gradients out of float16's subnormal range
_HALF = {"float16": torch.float16, "bfloat16": torch.bfloat16}


class Passes:
    """`network` is an `Adapter`, and `probe` holds inputs of the usual shape."""

    def __init__(self, network: nn.Module, probe: torch.Tensor) -> None:
        self.network, self.device = network, probe.device
        self.batches = Batches(isqrt(probe[0, 0].numel()), probe.device)
        self._half: torch.dtype | None = None

    @contextmanager
    def computing_in(self, precision: Precision) -> Iterator[None]:
        before, self._half = self._half, _HALF.get(precision)
        try:
            with tf32(self.device, allowed=precision != "float32"):
                yield
        finally:
            self._half = before

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        """The raw outputs, float32 (n, outputs). The network may overwrite `inputs`."""
        with torch.autocast(self.device.type, self._half, enabled=self._half is not None):
            return self.network(inputs)

    @torch.enable_grad()
    def gradient(self, inputs: torch.Tensor, score: Callable[[torch.Tensor], torch.Tensor]) -> torch.Tensor:
        """The gradient of `score(outputs)` at each of `inputs`."""
        outputs = self.forward(inputs.requires_grad_().clone())
        return torch.autograd.grad(score(outputs).sum() * GRADIENT_SCALE, inputs)[0] / GRADIENT_SCALE
