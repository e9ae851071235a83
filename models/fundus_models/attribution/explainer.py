"""From frames to a grader's outputs and heatmaps."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module

import numpy as np
import torch
from torch import nn

from fundus_models.attribution.batch import Batch
from fundus_models.attribution.heatmap import Heatmap
from fundus_models.attribution.layers import Wiring
from fundus_models.attribution.passes import Passes
from fundus_models.attribution.settings import CAM_LAYER, METHODS, AttributionSettings, method_names
from fundus_models.errors import InputError
from fundus_models.grader import Grader
from fundus_models.networks.tuning import frozen_copy, tune


@dataclass(frozen=True)
class Explanation:
    outputs: np.ndarray
    """The network's raw outputs, float32 (outputs,)."""
    heatmaps: dict[str, Heatmap]


class Explainer:
    """Works on its own copy of the grader's network. Build it once, and use it from one thread."""

    @torch.inference_mode(False)
    @torch.enable_grad()
    def __init__(self, grader: Grader, settings: AttributionSettings) -> None:
        self.grader, self.settings = grader, settings
        size = grader.spec.preprocessing.size
        probe = grader.inputs(np.random.default_rng(0).integers(256, size=(1, size, size, 3), dtype=np.uint8))
        network = frozen_copy(grader.network)
        wiring = Wiring(network, probe)
        layers = {METHODS[method].layer for method in settings.methods}
        self.cam_layer = wiring.cam_layer(grader.spec.cam_layer) if CAM_LAYER in layers else None
        self._layers = {layer: layer for layer in layers if layer}
        if self.cam_layer:
            self._layers[CAM_LAYER] = self.cam_layer.name
        for method in settings.methods:
            if (layer := METHODS[method].layer) and self._layers[layer] not in dict(network.named_modules()):
                raise InputError(f"{grader.spec.name} has no `{layer}` layer, which {method} needs.")
        if settings.tuned:
            network = tune(network, probe, gradients=True, keep=self._layers.values())
        self.passes = Passes(network, wiring.stem() if settings.tuned else None, size, grader.device)

    @torch.no_grad()
    def outputs(self, frames: np.ndarray) -> torch.Tensor:
        """Raw float32 (n, outputs) on the grader's device, for uint8 (n, size, size, 3) frames."""

        def work(rows: range) -> torch.Tensor:
            return self.passes.forward(self.grader.inputs(frames[rows.start : rows.stop]))

        none = torch.empty(0, self.grader.spec.head.outputs, device=self.grader.device)
        return torch.cat([none, *self.passes.in_batches(work, len(frames))])

    @torch.inference_mode(False)
    @torch.no_grad()
    def explain(
        self, frames: np.ndarray, image_ids: Sequence[str], methods: Sequence[str] | None = None
    ) -> list[Explanation]:
        """One explanation per uint8 (size, size, 3) frame, by some or all of the settings' methods."""
        names = self.settings.methods if methods is None else method_names(methods)
        explanations = []
        for row in range(len(frames)):
            batch = self.predict(frames[row : row + 1], image_ids[row : row + 1], names)
            maps = {name: import_module(f"{__package__}.{name}").explain(batch) for name in names}
            for index, outputs in enumerate(batch.outputs.cpu().numpy()):
                explanations.append(Explanation(outputs, {name: maps[name][index] for name in names}))
        return explanations

    def predict(self, frames: np.ndarray, image_ids: Sequence[str], methods: Sequence[str] = ()) -> Batch:
        """The one forward pass that the prediction and every method that reads a layer share."""
        layers = {layer for method in methods if (layer := METHODS[method].layer)}
        activations: dict[str, torch.Tensor] = {}

        def capture(layer: str, module: nn.Module, arguments: tuple, output: torch.Tensor) -> torch.Tensor:
            # Nothing before the CAM layer needs a gradient, so the graph holds the head alone.
            activations[layer] = output.requires_grad_() if layer == CAM_LAYER else output.detach()
            return output.clone()  # the next operation may work in place

        inputs = self.grader.inputs(frames)
        with ExitStack() as hooks, torch.enable_grad():
            for layer in sorted(layers):
                module = self.passes.network.get_submodule(self._layers[layer])
                hooks.enter_context(module.register_forward_hook(partial(capture, layer)))
            outputs = self.passes.forward(inputs.clone())
            batch = Batch(
                self.grader, self.settings, self.passes, image_ids, frames, inputs, outputs.detach(),
                activations, cam_gradient=torch.empty(0),
            )  # fmt: skip
            if not self.cam_layer or CAM_LAYER not in layers:
                return batch
            (gradient,) = torch.autograd.grad(batch.score(outputs).sum(), activations[CAM_LAYER])
        activations[CAM_LAYER] = self.cam_layer.grid(activations[CAM_LAYER].detach())
        return replace(batch, cam_gradient=self.cam_layer.grid(gradient))
