"""Work through many inputs in batches that fit the device."""

from collections.abc import Callable, Iterator

import torch

CPU_BATCH_PIXELS = 640**2  # beyond this, a batch's activations fall out of the cache
GPU_BYTES_PER_PIXEL = 2000  # roughly what ResNet-50 keeps for a backward pass
GPU_BATCH_LIMIT = 128


class Batches:
    """For inputs of `side` pixels. On a GPU, the first batch is what a quarter of the free memory holds."""

    def __init__(self, side: int, device: torch.device) -> None:
        self.size = max(1, CPU_BATCH_PIXELS // side**2)
        # A CPU gains nothing from mixing photographs, and kept apart their results repeat exactly.
        self.mixes_photographs = device.type == "cuda"
        if device.type == "cuda":
            free, _ = torch.cuda.mem_get_info(device)
            self.size = max(1, min(GPU_BATCH_LIMIT, free // 4 // (GPU_BYTES_PER_PIXEL * side**2)))

    def run[Result](
        self, work: Callable[[range], Result], count: int, most: int | None = None
    ) -> Iterator[Result]:
        """`work(rows)` over the rows 0 to `count`. Running out of memory halves the batch for good."""
        start = 0
        while start < count:
            rows = range(start, min(start + min(self.size, most or count), count))
            try:
                result = work(rows)
            except RuntimeError as error:
                if len(rows) == 1 or not is_out_of_memory(error):
                    raise
                self.size = min(self.size, len(rows) // 2)
            else:
                start = rows.stop
                yield result

    def run_photographs[Result](
        self, work: Callable[[range], list[Result]], count: int, apart: bool = False
    ) -> list[Result]:
        """As `run`, where each row is another photograph and `work` gives a result for each."""
        batches = self.run(work, count, most=None if self.mixes_photographs and not apart else 1)
        return [result for batch in batches for result in batch]


def is_out_of_memory(error: RuntimeError) -> bool:
    phrases = ("out of memory", "can't allocate memory", "ALLOC_FAILED")
    return isinstance(error, torch.OutOfMemoryError) or any(phrase in str(error) for phrase in phrases)
