"""From frames to a grader's outputs and heatmaps."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from importlib.resources import files

import numpy as np
import torch
from torch import nn

from fundus_models.attribution.batch import Batch
from fundus_models.attribution.heatmap import Heatmap
from fundus_models.attribution.layers import WITHOUT_GRADIENTS, CamLayer, Wiring
from fundus_models.attribution.passes import Passes
from fundus_models.attribution.precision import choose_precision
from fundus_models.attribution.settings import CAM_LAYER, METHODS, AttributionSettings, method_names
from fundus_models.errors import InputError
from fundus_models.grader import Grader
from fundus_models.imaging.photograph import load_photograph
from fundus_models.networks.tuning import frozen_copy, full_precision, tune

PROBE_PHOTOGRAPH = files("skimage") / "data" / "retina.jpg"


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
        probe = _noise(grader)
        methods = [METHODS[name] for name in settings.methods]
        self._layers = {method.layer: method.layer for method in methods if method.layer}
        to_pixels = any(method.input_gradients for method in methods)
        gradients = to_pixels or CAM_LAYER in self._layers

        network = frozen_copy(grader.network)
        if missing := set(self._layers) - {CAM_LAYER} - dict(network.named_modules()).keys():
            needing = [name for name in settings.methods if METHODS[name].layer in missing]
            raise InputError(f"{grader.spec.name} has no `{min(missing)}` layer. Leave out {needing[0]}.")
        self.cam_layer, stem = None, None
        if gradients:
            with full_precision():
                wiring = Wiring(network, probe)
            if CAM_LAYER in self._layers:
                self.cam_layer = wiring.cam_layer(grader.spec.cam_layer)
                self._layers[CAM_LAYER] = self.cam_layer.name
            if to_pixels and not wiring.differentiable:
                raise InputError(f"No gradient reaches {grader.spec.name}'s input. {WITHOUT_GRADIENTS}")
            stem, outputs = wiring.stem() if to_pixels else None, wiring.outputs.detach().reshape(1, -1)
            del wiring  # its graph holds a whole pass's activations
        if settings.tuned:
            network = tune(network, probe, gradients, keep=self._layers.values())
        self.passes = Passes(network, probe)
        if settings.tuned and stem:
            with full_precision():
                self.passes.split_at(stem, probe, outputs)

        # A CPU gains nothing from mixing photographs, and kept apart their results repeat exactly.
        self.mixes_photographs = grader.device.type == "cuda"
        self.precisions = dict.fromkeys(settings.methods, torch.float32)
        if settings.tuned and grader.device.type == "cuda":
            self.try_precisions([torch.float16, torch.bfloat16])

    @torch.inference_mode(False)
    @torch.no_grad()
    def outputs(self, frames: np.ndarray) -> torch.Tensor:
        """Raw float32 (n, outputs) on the grader's device, for uint8 (n, size, size, 3) frames."""

        def work(rows: range) -> torch.Tensor:
            return self.passes.forward(self.grader.inputs(frames[rows.start : rows.stop]))

        none = torch.empty(0, self.grader.spec.head.outputs, device=self.grader.device)
        with full_precision():
            return torch.cat([none, *self.passes.in_batches(work, len(frames))])

    @torch.inference_mode(False)
    @torch.no_grad()
    def explain(
        self, frames: np.ndarray, image_ids: Sequence[str], methods: Sequence[str] | None = None
    ) -> list[Explanation]:
        """One explanation per uint8 (size, size, 3) frame, by all of the settings' methods or by some."""
        names = self.settings.methods if methods is None else method_names(methods)
        if extra := [name for name in names if name not in self.settings.methods]:
            raise InputError(f"This explainer was not built for {extra[0]}. Add it to the settings' methods.")

        def work(rows: range) -> list[Explanation]:
            batch = self.predict(frames[rows.start : rows.stop], image_ids[rows.start : rows.stop], names)
            maps = {name: self._maps(name, batch) for name in names}
            return [
                Explanation(outputs, {name: maps[name][row] for name in names})
                for row, outputs in enumerate(batch.outputs.cpu().numpy())
            ]

        with full_precision():
            groups = self.passes.in_batches(work, len(frames), most=None if self.mixes_photographs else 1)
            return [explanation for group in groups for explanation in group]

    @torch.no_grad()
    def try_precisions(self, candidates: Sequence[torch.dtype]) -> None:
        """Let each method with passes of its own use the first candidate that leaves its map the same."""
        if sampling := [name for name in self.settings.methods if METHODS[name].passes(self.settings)]:
            with full_precision():
                probe = self.predict(
                    self.grader.frame(load_photograph(str(PROBE_PHOTOGRAPH)))[None], ["probe"]
                )
                self.precisions |= {
                    name: choose_precision(_method(name), probe, candidates) for name in sampling
                }

    def _maps(self, name: str, batch: Batch) -> list[Heatmap]:
        with self.passes.reduced_to(self.precisions[name]):
            maps = _method(name)(batch)
        overflowed = self.precisions[name] != torch.float32 and not all(one.values.any() for one in maps)
        if not overflowed:
            return maps
        return [
            half if half.values.any() else full for half, full in zip(maps, _method(name)(batch), strict=True)
        ]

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
    return Wiring(frozen_copy(grader.network), _noise(grader)).cam_layer(grader.spec.cam_layer)


def _noise(grader: Grader) -> torch.Tensor:
    size = grader.spec.preprocessing.size
    return grader.inputs(np.random.default_rng(0).integers(256, size=(1, size, size, 3), dtype=np.uint8))


def _method(name: str) -> Callable[[Batch], list[Heatmap]]:
    return import_module(f"{__package__}.{name}").explain
