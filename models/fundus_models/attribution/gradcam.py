"""Grad-CAM (Selvaraju et al. 2017): ReLU(sum over channels k of mean(dy/dA_k) * A_k).

y is the target and A the CAM layer's output. The mean is over the grid. In an ensemble, k runs over the
channels of every member and every flipped view.
"""

from fundus_models.attribution.batch import Batch, summed
from fundus_models.attribution.heatmap import Heatmap


def explain(batch: Batch) -> list[Heatmap]:
    planes = [(gradient.mean((2, 3), keepdim=True) * values).sum(1) for values, gradient in batch.grids]
    return batch.heatmaps(summed(planes).relu())
