"""Integrated Gradients (Sundararajan et al. 2017): (x - b) * integral over t of dy/dx at b + t (x - b).

y is the target, x the input, b the baseline, and t runs from 0 to 1. Colour channels are summed.
"""

import torch

from fundus_models.attribution.batch import Batch
from fundus_models.attribution.heatmap import Heatmap
from fundus_models.attribution.quadrature import gauss_legendre


def explain(batch: Batch) -> list[Heatmap]:
    return integrate(batch)[0]


def integrate(batch: Batch) -> tuple[list[Heatmap], torch.Tensor]:
    """The maps and, with `effort.keep_steps`, each step's own map as (n, steps, size, size)."""
    positions, weights = gauss_legendre(batch.settings.full_steps)
    weights = batch.effort.weights or weights
    taken = [step for step, weight in enumerate(weights) if weight]
    baselines = batch.baselines(batch.settings.ig_baseline)
    differences, total = batch.inputs - baselines, torch.zeros_like(baselines)
    step_maps = total.new_empty(len(batch), len(taken) if batch.effort.keep_steps else 0, *total.shape[2:])

    def on_path(photograph: int, number: int) -> torch.Tensor:
        return baselines[photograph].add(differences[photograph], alpha=positions[taken[number]])

    for photograph, number, gradient in batch.gradients(on_path, len(taken)):
        total[photograph].add_(gradient, alpha=weights[taken[number]])
        if batch.effort.keep_steps:
            step_maps[photograph, number] = (differences[photograph] * gradient).sum(0)
    values = (differences * total).sum(1)
    if batch.effort.weights:  # The gap would cost a pass, and no reported figure rests on it.
        return batch.heatmaps(values), step_maps
    change = batch.score(batch.outputs) - batch.score(batch.passes.forward(baselines))
    gaps = (values.sum((1, 2), dtype=torch.float64) - change).abs() / change.abs().clamp_min(1e-6)
    return batch.heatmaps(values, gaps=gaps.tolist()), step_maps
