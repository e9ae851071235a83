"""The dilated-ResNet paper's activation map: the CAM layer's mean over its channels, for no one class."""

from fundus_models.attribution.batch import Batch
from fundus_models.attribution.heatmap import Heatmap
from fundus_models.attribution.methods import CAM_LAYER


def explain(batch: Batch) -> list[Heatmap]:
    return batch.heatmaps(batch.activations[CAM_LAYER].mean(1))
