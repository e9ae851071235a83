"""Occlusion (Zeiler and Fergus 2014): how far the target falls when a window is hidden.

The window is two cells wide and moves by one. A cell's value is the mean over the windows that cover it.
"""

from math import ceil

import torch
from torch.nn import functional

from fundus_models.attribution.batch import Batch
from fundus_models.attribution.heatmap import Heatmap


def explain(batch: Batch) -> list[Heatmap]:
    stride = ceil(batch.size / batch.settings.occlusion_cells)
    windows = ceil(batch.size / stride) - 1

    def masks(rows: range) -> torch.Tensor:
        kept = batch.inputs.new_ones(len(rows), batch.size, batch.size)
        for mask, row in zip(kept, rows, strict=True):
            top, left = (stride * index for index in divmod(row, windows))
            mask[top : top + 2 * stride, left : left + 2 * stride] = 0
        return kept

    changes = [
        change
        for photograph, fill in enumerate(batch.baselines(batch.settings.fill))
        for _, _, change in batch.hiding(photograph, fill, masks, windows**2)
    ]
    falls = -torch.cat(changes).view(len(batch), windows, windows)
    return batch.heatmaps(functional.avg_pool2d(falls, 2, 1, padding=1, count_include_pad=False), stride)
