"""From frames to a grader's outputs and heatmaps."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from importlib import import_module

import numpy as np
import torch
from torch import nn

from fundus_models.attribution import ig
from fundus_models.attribution.batch import Batch
from fundus_models.attribution.heatmap import Heatmap
from fundus_models.attribution.layers import WITHOUT_GRADIENTS, CamLayer, TracedNetwork
from fundus_models.attribution.methods import CAM_LAYER, METHODS, AttributionSettings, method_names
from fundus_models.attribution.passes import Passes
from fundus_models.errors import InputError
from fundus_models.exchange import Effort, Explanation, Precision
from fundus_models.grader import Grader
from fundus_models.networks import heads
from fundus_models.networks.folding import folded, frozen_copy
from fundus_models.networks.precision import faster_precisions


class Explainer:
    """Works on its own copy of the grader's network. Build it once, and use it from one thread."""

    @torch.inference_mode(False)
    @torch.enable_grad()
    def __init__(self, grader: Grader, settings: AttributionSettings) -> None:
        self.grader, self.settings = grader, settings
        probe = _noise(grader)
        methods = [METHODS[name] for name in settings.methods]
        self._layers = {method.layer: method.layer for method in methods if method.layer}
        to_pixels = any(method.input_gradients for method in methods)
        gradients = to_pixels or CAM_LAYER in self._layers

        network = frozen_copy(grader.network)
        if missing := set(self._layers) - {CAM_LAYER} - dict(network.named_modules()).keys():
            needing = [name for name in settings.methods if METHODS[name].layer in missing]
            raise InputError(f"{grader.spec.name} has no `{min(missing)}` layer. Leave out {needing[0]}.")
        self.cam_layer = None
        if gradients:
            traced = TracedNetwork(network, probe)
            if CAM_LAYER in self._layers:
                self.cam_layer = traced.cam_layer(grader.spec.cam_layer)
                self._layers[CAM_LAYER] = self.cam_layer.name
            if to_pixels and not traced.differentiable:
                raise InputError(f"No gradient reaches {grader.spec.name}'s input. {WITHOUT_GRADIENTS}")
            del traced  # its graph holds a whole pass's activations
        if settings.tuned:
            network = folded(network, probe, gradients, keep=self._layers.values())
        self.passes = Passes(network, probe)
        # Predictions never take a precision that one run chose, so every job gives the same outputs.
        self._usual: Precision = "tf32" if settings.tuned else "float32"

    @torch.inference_mode(False)
    @torch.no_grad()
    def outputs(self, frames: np.ndarray) -> torch.Tensor:
        """Raw float32 (n, outputs) on the grader's device, for uint8 (n, size, size, 3) frames."""

        def work(rows: range) -> torch.Tensor:
            return self.passes.forward(self.grader.inputs(frames[rows.start : rows.stop]))

        with self.passes.computing_in(self._usual):
            return torch.cat(list(self.passes.batches.run(work, len(frames))))

    @torch.inference_mode(False)
    @torch.no_grad()
    def explain(
        self,
        frames: np.ndarray,
        image_ids: Sequence[str],
        methods: Sequence[str] | None = None,
        effort: Effort = Effort(),
    ) -> list[Explanation]:
        """One explanation per uint8 (size, size, 3) frame, by all of the settings' methods or by some."""
        names = self.settings.methods if methods is None else method_names(methods)
        if extra := [name for name in names if name not in self.settings.methods]:
            raise InputError(f"This explainer was not built for {extra[0]}. Add it to the settings' methods.")

        def work(rows: range) -> list[Explanation]:
            batch = self.predict(frames[rows.start : rows.stop], image_ids[rows.start : rows.stop], names)
            maps = {name: _method(name)(batch) for name in names if name != "ig"}
            step_maps: dict[Precision, np.ndarray] = {}
            if "ig" in names:
                maps["ig"], step_maps = self._integrate(replace(batch, effort=effort))
            return [
                Explanation(
                    prediction,
                    {name: maps[name][row] for name in names},
                    {precision: each[row] for precision, each in step_maps.items()},
                )
                for row, prediction in enumerate(heads.predictions(self.grader.spec.head, batch.outputs))
            ]

        with self.passes.computing_in(self._usual):
            return self.passes.batches.run_photographs(work, len(frames))

    def _integrate(self, batch: Batch) -> tuple[list[Heatmap], dict[Precision, np.ndarray]]:
        def integrate_in(precision: Precision) -> tuple[list[Heatmap], np.ndarray]:
            with self.passes.computing_in(precision):
                maps, by_step = ig.integrate(batch)
            return maps, by_step.cpu().numpy()

        effort = batch.effort
        maps, by_step = integrate_in(effort.precision)
        if effort.precision != "float32" and not all(each.values.any() for each in maps):  # an overflow
            in_float32, _ = integrate_in("float32")
            maps = [each if each.values.any() else in_float32[row] for row, each in enumerate(maps)]
        step_maps = {effort.precision: by_step} if effort.keep_steps else {}
        to_try = faster_precisions(self.passes.network, self.grader.device) if effort.try_precisions else []
        for precision in to_try:
            with suppress(RuntimeError):  # an operation with no kernel in that precision
                _, step_maps[precision] = integrate_in(precision)
        return maps, step_maps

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


@torch.enable_grad()
def find_cam_layer(grader: Grader) -> CamLayer:
    """The layer that an explainer would use, or the `InputError` that it would raise."""
    return TracedNetwork(frozen_copy(grader.network), _noise(grader)).cam_layer(grader.spec.cam_layer)


def _noise(grader: Grader) -> torch.Tensor:
    size = grader.spec.preprocessing.size
    return grader.inputs(np.random.default_rng(0).integers(256, size=(1, size, size, 3), dtype=np.uint8))


def _method(name: str) -> Callable[[Batch], list[Heatmap]]:
    return import_module(f"{__package__}.{name}").explain
