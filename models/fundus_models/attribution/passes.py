"""Run many inputs through a network in batches that fit the device."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import torch
from torch import nn

Result = TypeVar("Result")

CPU_BATCH_PIXELS = 320**2  # beyond this, a batch's activations fall out of the cache
GPU_BYTES_PER_PIXEL = 2000  # what ResNet-50 keeps for a backward pass, rounded up
GPU_BATCH_LIMIT = 128
GRADIENT_SCALE = 256  # lifts per-pixel gradients out of float16's subnormal range


class Passes:
    """`network` is frozen. `stem` names the convolution that alone reads its input, if there is one."""

    def __init__(self, network: nn.Module, stem: str | None, size: int, device: torch.device) -> None:
        self.network = network
        self.batch_size = first_batch_size(size, device)
        self.precision = torch.float32
        self._device = device
        self._stem = network.get_submodule(stem) if stem else None

    def in_batches(self, work: Callable[[range], Result], count: int) -> Iterator[Result]:
        """`work(rows)` over the rows 0 to `count`. Running out of memory halves the batch for good."""
        start = 0
        while start < count:
            rows = range(start, min(start + self.batch_size, count))
            try:
                result = work(rows)
            except torch.OutOfMemoryError:
                if len(rows) == 1:
                    raise
                self.batch_size = len(rows) // 2
            else:
                start += len(rows)
                yield result

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        """The raw outputs, float32 (n, outputs)."""
        with torch.autocast(self._device.type, self.precision, enabled=self.precision != torch.float32):
            return self.network(inputs).float().reshape(len(inputs), -1)

    def stem(self, inputs: torch.Tensor) -> torch.Tensor:
        """The affine start of the network. Sums and interpolations commute with it, so it can run once."""
        return self._stem(inputs) if self._stem else inputs

    def gradient_at_stem(
        self, stems: torch.Tensor, like: torch.Tensor, score: Callable[[torch.Tensor], torch.Tensor]
    ) -> torch.Tensor:
        """The gradient of `score(outputs)` at `stems`, which stand for the stem of inputs shaped `like`."""
        with torch.enable_grad(), self._stem_giving(stems.requires_grad_().clone()) as given:
            inputs = like[:1].expand(len(stems), -1, -1, -1) if self._stem else given
            total = score(self.forward(inputs)).sum() * GRADIENT_SCALE
            return torch.autograd.grad(total, stems)[0]

    def gradient_at_inputs(self, gradient: torch.Tensor, inputs: torch.Tensor) -> torch.Tensor:
        """Carry a weighted sum of results of `gradient_at_stem` back to the inputs."""
        with torch.enable_grad():
            inputs = inputs.detach().requires_grad_()
            return torch.autograd.grad(self.stem(inputs), inputs, gradient)[0] / GRADIENT_SCALE

    @contextmanager
    def _stem_giving(self, stems: torch.Tensor) -> Iterator[torch.Tensor]:
        if self._stem:
            self._stem.forward = lambda inputs: stems
        try:
            yield stems
        finally:
            if self._stem:
                del self._stem.forward


def first_batch_size(size: int, device: torch.device) -> int:
    if device.type != "cuda":
        return max(1, CPU_BATCH_PIXELS // size**2)
    free, _ = torch.cuda.mem_get_info(device)
    return max(1, min(GPU_BATCH_LIMIT, free // 4 // (GPU_BYTES_PER_PIXEL * size**2)))
