"""Integrated Gradients (Sundararajan et al. 2017): (x - b) * integral over t of dy/dx at b + t (x - b).

y is the target, x the input, b the baseline, and t runs from 0 to 1. Colour channels are summed.
"""

import numpy as np
import torch

from fundus_models.attribution.batch import Batch
from fundus_models.attribution.heatmap import Heatmap
from fundus_models.attribution.quadrature import draws, gauss_legendre


def explain(batch: Batch) -> list[Heatmap]:
    return integrate(batch)[0]


def integrate(batch: Batch) -> tuple[list[Heatmap], torch.Tensor]:
    """The maps and, with `effort.keep_steps`, each step's own map as (n, steps, h, w)."""
    sampling, (positions, full_weights) = batch.effort.sampling, gauss_legendre(batch.settings.full_steps)
    taken, weights = np.arange(len(positions))[None], full_weights[None]
    if sampling:
        taken, weights = draws(sampling, len(positions))
    draw = [batch.seed(photograph) % len(taken) for photograph in range(len(batch))]
    positions, weights, steps = positions[taken[draw]], weights[draw], taken.shape[1]
    baselines = batch.baselines(batch.settings.ig_baseline)
    differences, total = batch.inputs - baselines, torch.zeros_like(baselines)
    step_maps = total.new_empty(len(batch), steps if batch.effort.keep_steps else 0, *total.shape[2:])

    def on_path(photograph: int, step: int) -> torch.Tensor:
        return baselines[photograph].add(differences[photograph], alpha=positions[photograph, step])

    for photograph, step, gradient in batch.gradients(on_path, steps):
        total[photograph].add_(gradient, alpha=weights[photograph, step])
        if batch.effort.keep_steps:
            step_maps[photograph, step] = (differences[photograph] * gradient).sum(0)
    values = (differences * total).sum(1)
    if sampling:  # The gap would cost a pass, and no reported figure rests on it.
        return batch.heatmaps(values), step_maps
    change = batch.score(batch.outputs) - batch.score(batch.passes.forward(baselines))
    gaps = (values.sum((1, 2), dtype=torch.float64) - change).abs() / change.abs().clamp_min(1e-6)
    return batch.heatmaps(values, gaps=gaps.tolist()), step_maps
