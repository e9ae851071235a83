"""SmoothGrad (Smilkov et al. 2017): |mean of dy/dx over noisy copies of the input x|.

y is the target. Colour channels are summed. The sign is dropped because it only tells whether a brighter
pixel would raise y, which would count dark lesions as evidence against disease.
"""

import torch

from fundus_models.attribution.batch import Batch
from fundus_models.attribution.heatmap import Heatmap


def explain(batch: Batch) -> list[Heatmap]:
    count = batch.settings.smoothgrad_samples
    gradient = batch.mean_gradient(
        lambda *sample: batch.passes.stem(noisy(batch, *sample)), [1 / count] * count
    )
    return batch.heatmaps(gradient.abs().sum(1))


def noisy(batch: Batch, photograph: int, sample: int) -> torch.Tensor:
    """One noisy copy, (1, 3, size, size) on the network's scale."""
    inputs = batch.inputs[photograph, None]
    generator = torch.Generator(inputs.device).manual_seed(batch.seed(photograph, sample))
    noise = torch.randn(1, batch.size, batch.size, 3, generator=generator, device=inputs.device)
    spread = batch.settings.smoothgrad_noise / inputs.new_tensor(batch.grader.spec.preprocessing.std)
    return noise.mul_(spread).permute(0, 3, 1, 2).add_(inputs)
