"""Run many inputs through a network, in batches that fit the device."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import torch
from torch import nn

from fundus_models.networks.tracing import relative_error
from fundus_models.networks.tuning import OUTPUT_TOLERANCE

Result = TypeVar("Result")

CPU_BATCH_PIXELS = 320**2  # beyond this, a batch's activations fall out of the cache
GPU_BYTES_PER_PIXEL = 2000  # roughly what ResNet-50 keeps for a backward pass
GPU_BATCH_LIMIT = 128
GRADIENT_SCALE = 256  # lifts per-pixel gradients out of float16's subnormal range


class Passes:
    """`network` is frozen, and `probe` is one input for it."""

    def __init__(self, network: nn.Module, probe: torch.Tensor) -> None:
        self.network = network
        self.batch_size = first_batch_size(probe.shape[-1], probe.device)
        self.precision = torch.float32
        self._blank = torch.zeros_like(probe)
        self._stem: nn.Module | None = None

    def in_batches(
        self, work: Callable[[range], Result], count: int, most: int | None = None
    ) -> Iterator[Result]:
        """`work(rows)` over the rows 0 to `count`. Running out of memory halves the batch for good."""
        start = 0
        while start < count:
            rows = range(start, min(start + min(self.batch_size, most or count), count))
            try:
                result = work(rows)
            except RuntimeError as error:
                if len(rows) == 1 or not _out_of_memory(error):
                    raise
                self.batch_size = min(self.batch_size, len(rows) // 2)
            else:
                start = rows.stop
                yield result

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        """The raw outputs, float32 (n, outputs). The network may overwrite `inputs`."""
        with torch.autocast(inputs.device.type, self.precision, enabled=self.precision != torch.float32):
            return self.network(inputs).float().reshape(len(inputs), -1)

    @contextmanager
    def reduced_to(self, precision: torch.dtype) -> Iterator[None]:
        self.precision = precision
        try:
            yield
        finally:
            self.precision = torch.float32

    @torch.no_grad()
    def split_at(self, stem: str, probe: torch.Tensor, outputs: torch.Tensor) -> None:
        """Take this convolution as the stem, if its output alone gives `outputs`, the probe's."""
        self._stem = self.network.get_submodule(stem)
        if not relative_error(self._after_stem(self.stem(probe)), outputs) <= 2 * OUTPUT_TOLERANCE:
            self._stem = None

    def stem(self, inputs: torch.Tensor) -> torch.Tensor:
        """The affine start of the network, which may be nothing. Sums and interpolations commute with it."""
        return self._stem(inputs) if self._stem else inputs

    @torch.enable_grad()
    def gradient_at_stem(
        self, stems: torch.Tensor, score: Callable[[torch.Tensor], torch.Tensor]
    ) -> torch.Tensor:
        """The gradient of `score(outputs)` at each of `stems`, on a scale of its own."""
        outputs = self._after_stem(stems.requires_grad_().clone())
        return torch.autograd.grad(score(outputs).sum() * GRADIENT_SCALE, stems)[0]

    @torch.enable_grad()
    def gradient_at_inputs(self, gradient: torch.Tensor, inputs: torch.Tensor) -> torch.Tensor:
        """Carry a weighted sum of results of `gradient_at_stem` back to the inputs."""
        inputs = inputs.detach().requires_grad_()
        return torch.autograd.grad(self.stem(inputs), inputs, gradient)[0] / GRADIENT_SCALE

    def _after_stem(self, stems: torch.Tensor) -> torch.Tensor:
        if self._stem is None:
            return self.forward(stems)
        self._stem.forward = lambda unread: stems
        try:
            return self.forward(self._blank.expand(len(stems), -1, -1, -1))
        finally:
            del self._stem.forward


def first_batch_size(size: int, device: torch.device) -> int:
    """On a GPU, what a quarter of the free memory should hold, since other workers may share it."""
    if device.type != "cuda":
        return max(1, CPU_BATCH_PIXELS // size**2)
    free, _ = torch.cuda.mem_get_info(device)
    return max(1, min(GPU_BATCH_LIMIT, free // 4 // (GPU_BYTES_PER_PIXEL * size**2)))


def _out_of_memory(error: RuntimeError) -> bool:
    phrases = ("out of memory", "can't allocate memory", "ALLOC_FAILED")
    return isinstance(error, torch.OutOfMemoryError) or any(phrase in str(error) for phrase in phrases)
