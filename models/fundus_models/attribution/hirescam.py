"""HiResCAM (Draelos and Carin 2020): the sum over channels k of dy/dA_k * A_k, cell by cell.

y is the target and A the CAM layer's output. Negative cells are evidence against the target.
"""

from fundus_models.attribution.batch import Batch, summed
from fundus_models.attribution.heatmap import Heatmap


def explain(batch: Batch) -> list[Heatmap]:
    return batch.heatmaps(summed([(gradient * values).sum(1) for values, gradient in batch.grids]))
