"""A BagNet's class evidence (Djoumessi et al. 2024). It is part of the prediction, so it costs nothing."""

from fundus_models.attribution.batch import Batch
from fundus_models.attribution.heatmap import Heatmap
from fundus_models.networks.heads import evidence_map


def explain(batch: Batch) -> list[Heatmap]:
    return batch.heatmaps(evidence_map(batch.evidence, batch.score))
