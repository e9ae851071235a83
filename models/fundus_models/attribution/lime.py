"""LIME (Ribeiro et al. 2016): a weighted ridge regression of the target on which superpixels are visible.

Each superpixel is hidden with probability 1/2. A sample weighs exp(-d^2 / (2 * 0.25^2)), where d is its
cosine distance from the whole photograph. Every pixel gets its superpixel's coefficient.
"""

import cv2
import numpy as np
import torch
from skimage.segmentation import slic

from fundus_models.attribution.batch import Batch
from fundus_models.attribution.heatmap import Heatmap

KERNEL_WIDTH = 0.25
RIDGE = 1.0
SLIC_SIZE = 256


def explain(batch: Batch) -> list[Heatmap]:
    fills = batch.baselines(batch.settings.fill)
    return batch.heatmaps(torch.stack([_one(batch, row, fill) for row, fill in enumerate(fills)]))


def superpixels(frame: np.ndarray, count: int) -> np.ndarray:
    """int64 (h, w) labels from 0, for a uint8 (h, w, 3) frame."""
    small = [min(side, SLIC_SIZE) for side in frame.shape[:2]]
    labels = slic(cv2.resize(frame, small[::-1], interpolation=cv2.INTER_AREA), count, start_label=0)
    nearest = [
        ((np.arange(side) + 0.5) * few / side).astype(int)
        for side, few in zip(frame.shape, small, strict=False)
    ]
    return labels[np.ix_(*nearest)]


def draws(seed: int, samples: range, count: int) -> torch.Tensor:
    """float32 (samples, count): 1 where a superpixel is visible."""
    visible = [np.random.default_rng([seed, sample]).random(count) < 0.5 for sample in samples]
    return torch.from_numpy(np.array(visible, np.float32))


def _one(batch: Batch, photograph: int, fill: torch.Tensor) -> torch.Tensor:
    labels = torch.from_numpy(superpixels(batch.picture(photograph), batch.settings.lime_superpixels))
    count, seed = int(labels.max()) + 1, batch.seed(photograph)
    if count == 1:
        return torch.zeros(labels.shape)
    on_device = labels.to(fill.device)

    def masks(rows: range) -> torch.Tensor:
        return draws(seed, rows, count).to(fill.device)[:, on_device]

    # The normal equations, with the intercept last, take the same memory for any number of samples.
    gram = torch.diag(torch.tensor([RIDGE] * count + [0], dtype=torch.float64))
    moments = gram.new_zeros(count + 1)
    for rows, _, change in batch.hiding(photograph, fill, masks, batch.settings.lime_samples):
        visible = draws(seed, rows, count).double()
        weights = torch.exp(-((1 - visible.mean(1).sqrt()) ** 2) / (2 * KERNEL_WIDTH**2))
        design = torch.nn.functional.pad(visible, (0, 1), value=1)
        gram.addmm_(design.T * weights, design)
        moments.addmv_(design.T * weights, change.cpu().double())
    return torch.linalg.solve(gram, moments).float()[labels]
