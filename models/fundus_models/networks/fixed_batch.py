"""An exported network often takes only the batch size that it was exported with."""

import torch
from torch import nn

from fundus_models.networks.adapter import named_tensors


class FixedBatch(nn.Module):
    """Takes any number of inputs for a `graph` that takes `size` at a time, or any number if that is None."""

    def __init__(self, graph: nn.Module, size: int | None) -> None:
        super().__init__()
        self.graph, self.size = graph, size

    def forward(self, inputs: torch.Tensor) -> torch.Tensor | dict[str, torch.Tensor]:
        if self.size is None:
            return self.graph(inputs)
        spare = inputs[-1:].expand(-len(inputs) % self.size, -1, -1, -1)
        batches = torch.cat([inputs, spare]).split(self.size)
        results = [named_tensors(self.graph(batch.clone())) for batch in batches]
        joined = {
            name: torch.cat([torch.atleast_1d(each[name]) for each in results])[: len(inputs)]
            for name in results[0]
        }
        return joined.get("", joined)
