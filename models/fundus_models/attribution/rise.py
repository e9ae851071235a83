"""RISE (Petsiuk et al. 2018), centred: the covariance of the target y with a random mask M, over p.

p is the chance that a cell is kept. The paper's map, mean(y * M) / p, is this plus mean(y) * mean(M) / p.
That term tends to a constant, which would make every region's share of the map equal its share of the area.
"""

from functools import partial
from math import ceil, prod

import cv2
import numpy as np
import torch

from fundus_models.attribution.batch import Batch
from fundus_models.attribution.heatmap import Heatmap


def explain(batch: Batch) -> list[Heatmap]:
    count, planes = batch.settings.rise_masks, []
    for photograph, fill in enumerate(batch.baselines(batch.settings.fill)):
        products, coverage = fill.new_zeros(2, prod(batch.shape), dtype=torch.float64)
        total = products.new_zeros(())
        for _, kept, change in batch.hiding(photograph, fill, partial(masks, batch, photograph), count):
            products += change @ kept.flatten(1)
            coverage += kept.flatten(1).sum(0)
            total += change.sum()
        planes.append((products - coverage * total / count) / (count * batch.settings.rise_keep))
    return batch.heatmaps(torch.stack(planes).view(-1, *batch.shape))


def masks(batch: Batch, photograph: int, samples: range) -> torch.Tensor:
    """float32 (samples, h, w) in 0..1: coarse random grids, enlarged bilinearly and shifted."""
    cells, (height, width), device = batch.settings.rise_cells, batch.shape, batch.inputs.device
    cell = ceil(height / cells), ceil(width / cells)
    taller, wider = (
        cv2.resize(np.eye(cells, dtype=np.float32), (cells, (cells + 1) * side)) for side in cell
    )
    grids, downs, acrosses = [], [], []
    for sample in samples:
        random = np.random.default_rng(batch.seed(photograph, sample))
        grids.append((random.random((cells, cells)) < batch.settings.rise_keep).astype(np.float32))
        top, left = random.integers(cell)
        downs.append(taller[top : top + height])
        acrosses.append(wider[left : left + width].T)
    down, grid, across = (torch.from_numpy(np.stack(part)).to(device) for part in (downs, grids, acrosses))
    return down @ grid @ across
