"""Grad-CAM (Selvaraju et al. 2017): ReLU(sum over channels k of mean(dy/dA_k) * A_k).

y is the target and A the CAM layer's output. The mean is over the grid.
"""

from fundus_models.attribution.batch import Batch
from fundus_models.attribution.heatmap import Heatmap
from fundus_models.attribution.methods import CAM_LAYER


def explain(batch: Batch) -> list[Heatmap]:
    weights = batch.cam_gradient.mean((2, 3), keepdim=True)
    return batch.heatmaps((weights * batch.activations[CAM_LAYER]).sum(1).relu())
