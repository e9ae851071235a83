"""Integrated Gradients (Sundararajan et al. 2017): (x - b) * integral over t of dy/dx at b + t (x - b).

y is the target, x the input, b the baseline, and t runs from 0 to 1. Colour channels are summed.
"""

import torch
from scipy.special import roots_sh_legendre

from fundus_models.attribution.batch import Batch
from fundus_models.attribution.heatmap import Heatmap


def explain(batch: Batch) -> list[Heatmap]:
    steps, passes = batch.settings.ig_steps, batch.passes
    baselines = batch.baselines(batch.settings.ig_baseline)
    positions, weights = (values.tolist() for values in roots_sh_legendre(steps))
    starts, ends = passes.stem(baselines), passes.stem(batch.inputs)

    def path(photograph: int, step: int) -> torch.Tensor:
        return torch.lerp(starts[photograph, None], ends[photograph, None], positions[step])

    values = ((batch.inputs - baselines) * batch.mean_gradient(path, weights)).sum(1)
    change = batch.score(batch.outputs) - batch.score(passes.forward(baselines))
    gaps = (values.sum((1, 2), dtype=torch.float64) - change).abs() / change.abs().clamp_min(1e-6)
    return batch.heatmaps(values, gaps=gaps.tolist())
