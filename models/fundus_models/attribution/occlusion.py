"""Occlusion (Zeiler and Fergus 2014): how far the target falls when a window is hidden.

The window is two cells wide and moves by one. A cell's value is the mean over the windows that cover it.
"""

from math import ceil

import torch
from torch.nn import functional

from fundus_models.attribution.batch import Batch
from fundus_models.attribution.heatmap import Heatmap
from fundus_models.imaging.geometry import Box


def explain(batch: Batch) -> list[Heatmap]:
    tall, wide = (ceil(side / batch.settings.occlusion_cells) for side in batch.shape)
    down, across = ceil(batch.shape[0] / tall) - 1, ceil(batch.shape[1] / wide) - 1  # windows

    def masks(rows: range) -> torch.Tensor:
        kept = batch.inputs.new_ones(len(rows), *batch.shape)
        for mask, row in zip(kept, rows, strict=True):
            top, left = tall * (row // across), wide * (row % across)
            mask[top : top + 2 * tall, left : left + 2 * wide] = 0
        return kept

    changes = [
        change
        for photograph, fill in enumerate(batch.baselines(batch.settings.fill))
        for _, _, change in batch.hiding(photograph, fill, masks, down * across)
    ]
    falls = -torch.cat(changes).view(len(batch), down, across)
    cells = functional.avg_pool2d(falls, 2, 1, padding=1, count_include_pad=False)
    return batch.heatmaps(cells, Box(0, 0, wide * (across + 1), tall * (down + 1)))
