"""SmoothGrad (Smilkov et al. 2017): |mean of dy/dx over noisy copies of the input x|.

y is the target. Colour channels are summed. The sign is dropped because it only tells whether a brighter
pixel would raise y, which would count dark lesions as evidence against disease.
"""

from functools import partial

import torch

from fundus_models.attribution.batch import Batch
from fundus_models.attribution.heatmap import Heatmap


def explain(batch: Batch) -> list[Heatmap]:
    count, total = batch.settings.smoothgrad_samples, torch.zeros_like(batch.inputs)
    for photograph, _, gradient in batch.gradients(partial(noisy, batch), count):
        total[photograph] += gradient
    return batch.heatmaps((total / count).abs().sum(1))


def noisy(batch: Batch, photograph: int, sample: int) -> torch.Tensor:
    """One noisy copy, (channels, h, w) on the network's scale."""
    inputs = batch.inputs[photograph]
    generator = torch.Generator(inputs.device).manual_seed(batch.seed(photograph, sample))
    noise = torch.randn(batch.frames.shape[1:], generator=generator, device=inputs.device)
    black, white = batch.levels
    spread = batch.settings.smoothgrad_noise * (white - black)
    return noise.mul_(spread).permute(2, 0, 1).add_(inputs)
