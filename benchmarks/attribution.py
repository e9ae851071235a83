"""Each attribution method against its fastest peer, with the same weights, photograph and settings.

Times are per photograph and include the prediction. Both sides run in one process, so the peer also gains
from our allocator setting. pytorch-grad-cam is timed if installed: `pip install --no-deps grad-cam ttach`.
"""

from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from math import ceil

import numpy as np
import torch
from captum import attr
from captum._utils.models.linear_model import SkLearnRidge
from subjects import Subjects
from timing import Row, count_operations, side_by_side
from torch import nn
from torch.nn import functional

from fundus_models.attribution import lime, rise, smoothgrad
from fundus_models.attribution.explainer import Explainer
from fundus_models.attribution.methods import METHODS, AttributionSettings
from fundus_models.grader import Grader
from fundus_models.imaging.photograph import PhotographFile
from fundus_models.networks.folding import frozen_copy
from fundus_models.networks.heads import disease_score
from fundus_models.networks.tracing import relative_error

COMPARED = "gradcam,hirescam,ig,smoothgrad,occlusion,lime,rise"


class DiseaseScore(nn.Module):
    def __init__(self, grader: Grader) -> None:
        super().__init__()
        self.network, self.head = frozen_copy(grader.network), grader.spec.head

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return disease_score(self.head, self.network(inputs))


class Peers:
    """Each method as a user of Captum would write it, given our random draws so that the maps compare.

    A method takes the peer's batch size, and returns a (side, side) map.
    """

    def __init__(self, explainer: Explainer, frames: np.ndarray, image_id: str) -> None:
        self.explainer, self.settings = explainer, explainer.settings
        self.batch = explainer.predict(frames, [image_id])
        self.model = DiseaseScore(explainer.grader)
        self.inputs = self.batch.inputs.contiguous()
        self.baseline = self.batch.baselines(self.settings.ig_baseline).contiguous()
        self.fill = self.batch.baselines(self.settings.fill).contiguous()

    @property
    def layer(self) -> nn.Module:
        return self.model.network.get_submodule(self.explainer.cam.usual[0].name)

    def gradcam(self, batch_size: int) -> torch.Tensor:
        return attr.LayerGradCam(self.model, self.layer).attribute(self.inputs, relu_attributions=True)[0, 0]

    def hirescam(self, batch_size: int) -> torch.Tensor:
        return attr.LayerGradientXActivation(self.model, self.layer).attribute(self.inputs)[0].sum(0)

    def ig(self, batch_size: int) -> torch.Tensor:
        values, _ = attr.IntegratedGradients(self.model).attribute(
            self.inputs,
            self.baseline,
            n_steps=self.settings.ig_steps,
            internal_batch_size=batch_size,
            return_convergence_delta=True,
        )
        return values[0].sum(0)

    def smoothgrad(self, batch_size: int) -> torch.Tensor:
        total, count = torch.zeros_like(self.inputs[0]), self.settings.smoothgrad_samples
        for samples in torch.arange(count).split(batch_size):
            noisy = torch.stack([smoothgrad.noisy(self.batch, 0, k) for k in samples.tolist()]).contiguous()
            total += attr.Saliency(self.model).attribute(noisy.requires_grad_(), abs=False).sum(0)
        return (total / count).abs().sum(0)

    def occlusion(self, batch_size: int) -> torch.Tensor:
        cell = ceil(self.batch.shape[0] / self.settings.occlusion_cells)
        values = attr.Occlusion(self.model).attribute(
            self.inputs,
            (3, 2 * cell, 2 * cell),
            (3, cell, cell),
            self.fill,
            perturbations_per_eval=batch_size,
        )
        return values[0, 0, ::cell, ::cell]

    def lime(self, batch_size: int) -> torch.Tensor:
        labels = torch.from_numpy(lime.superpixels(self.batch.frames[0], self.settings.lime_superpixels))
        count, device = self.settings.lime_samples, self.inputs.device
        draws = lime.draws(self.batch.seed(0), range(count), int(labels.max()) + 1).to(device)

        def perturb(*_: object, **__: object) -> Iterator[torch.Tensor]:
            yield from draws.long().split(1)

        def similarity(_: object, __: object, visible: torch.Tensor, **___: object) -> torch.Tensor:
            distance = 1 - functional.cosine_similarity(visible.float(), torch.ones_like(draws[:1]))
            return torch.exp(-(distance**2) / (2 * lime.KERNEL_WIDTH**2))

        values = attr.Lime(self.model, SkLearnRidge(alpha=lime.RIDGE), similarity, perturb).attribute(
            self.inputs,
            self.fill,
            feature_mask=labels[None, None].to(device),
            n_samples=count,
            perturbations_per_eval=batch_size,
        )
        return values[0, 0]

    @torch.no_grad()
    def rise(self, batch_size: int) -> torch.Tensor:
        masks = rise.masks(self.batch, 0, range(self.settings.rise_masks))[:, None]
        parts = masks.split(batch_size)
        scores = torch.cat(
            [self.model(self.fill + part * (self.inputs - self.fill)) for part in parts]
        ).double()
        return (
            torch.tensordot(scores - scores.mean(), masks[:, 0].double(), 1)
            / len(masks)
            / self.settings.rise_keep
        )

    def pytorch_grad_cam(self, method: str) -> torch.Tensor:
        import pytorch_grad_cam

        kind = {"gradcam": pytorch_grad_cam.GradCAM, "hirescam": pytorch_grad_cam.HiResCAM}[method]
        with kind(self.model, [self.layer]) as cam:
            return torch.from_numpy(cam(self.inputs.clone().requires_grad_(), [lambda score: score])[0])

    def contenders(self, method: str) -> dict[str, Callable[[], torch.Tensor]]:
        def run(batch_size: int) -> torch.Tensor:
            return getattr(self, method)(batch_size).detach().cpu()

        if METHODS[method].layer:
            other = {"pytorch-grad-cam": partial(self.pytorch_grad_cam, method)}
            return {"Captum": partial(run, 1)} | (other if find_spec("pytorch_grad_cam") else {})
        name = "plain loop" if method == "rise" else "Captum"
        sizes = (8, 32, 64) if self.inputs.is_cuda else (1, 3)
        return {f"{name}, batch {size}": partial(run, size) for size in sizes}


def rows(subjects: Subjects) -> Iterator[Row]:
    samples = 64 if subjects.device.type == "cuda" else 9
    counts = dict.fromkeys(("ig_steps", "smoothgrad_samples", "lime_samples", "rise_masks"), samples)
    settings = AttributionSettings(methods=COMPARED, occlusion_cells=ceil(samples**0.5) + 1, **counts)
    for title, grader in subjects.graders().items():
        explainer, operations = (
            Explainer(grader, settings),
            count_operations(grader.network, grader.spec.preprocessing.size),
        )
        frames = grader.frame(PhotographFile(subjects.records[0].path))[None]
        peers = Peers(explainer, frames, "retina")
        for name in settings.methods:
            method, ours = METHODS[name], partial(explainer.explain, frames, ["retina"], [name])
            timing = side_by_side(ours, peers.contenders(name), 6 if method.layer else 2)
            # pytorch-grad-cam rescales its maps, so Captum's is the reference whichever was faster.
            reference = getattr(peers, name)(1).detach().cpu() if method.layer else timing.peer_result
            error = relative_error(torch.from_numpy(timing.our_result[0].heatmaps[name].values), reference)
            count = "" if method.layer else f" ({samples} samples)"
            yield timing.row(
                f"{method.title}{count}, {title}", error, operations * (1 + method.passes(settings))
            )
