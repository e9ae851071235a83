"""From frames to a grader's outputs and heatmaps."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from importlib import import_module

import numpy as np
import torch

from fundus_models.attribution import ig
from fundus_models.attribution.batch import Batch, Grid
from fundus_models.attribution.cam_layers import CamLayers, capturing
from fundus_models.attribution.heatmap import Heatmap
from fundus_models.attribution.methods import (
    CAM_LAYER,
    METHODS,
    WITHOUT_GRADIENTS,
    AttributionSettings,
    method_names,
)
from fundus_models.attribution.passes import Passes
from fundus_models.errors import InputError
from fundus_models.exchange import Effort, Explanation, Precision
from fundus_models.grader import Grader
from fundus_models.networks import heads
from fundus_models.networks.adapter import Adapter
from fundus_models.networks.bagnet import BagNet
from fundus_models.networks.folding import folded, frozen_copy
from fundus_models.networks.inputs import noise_inputs
from fundus_models.networks.precision import faster_precisions
from fundus_models.specs import ImportedHead


class Explainer:
    """Works on its own copy of the grader's network. Build it once, and use it from one thread."""

    @torch.inference_mode(False)
    @torch.enable_grad()
    def __init__(
        self, grader: Grader, settings: AttributionSettings, like: "Explainer | None" = None
    ) -> None:
        """The CAM layers are those of `like`, if given, whose network differs only in its weights."""
        self.grader, self.settings = grader, settings
        probe = noise_inputs(grader.spec.preprocessing, 2, grader.device)
        methods = [METHODS[name] for name in settings.methods]
        layers = {method.layer for method in methods if method.layer}
        to_pixels = any(method.input_gradients for method in methods)
        adapter = adapted(grader, probe)
        if "evidence" in layers and not isinstance(adapter.network, BagNet):
            raise InputError(f"{grader.spec.name} has no `evidence` layer. Leave out evidence.")
        if to_pixels and adapter.without_gradients:
            raise InputError(
                f"{grader.spec.name} gives no gradients: {adapter.without_gradients}. {WITHOUT_GRADIENTS}"
            )
        self.cam: CamLayers | None = like.cam if like else None
        kept = layers - {CAM_LAYER}
        if CAM_LAYER in layers:
            self.cam = self.cam or CamLayers(adapter, grader.spec, grader.device)
            kept |= {layer.name for layer in self.cam.usual}
        self._adapter = adapter
        if settings.tuned:
            keep = [f"network.{name}" for name in kept]
            self._adapter = folded(adapter, probe[:1], to_pixels or CAM_LAYER in layers, keep)
        self.passes = Passes(self._adapter, probe)
        # Predictions never take a precision that one run chose, so every job gives the same outputs.
        self._usual: Precision = "tf32" if settings.tuned else "float32"

    @torch.inference_mode(False)
    @torch.no_grad()
    def outputs(self, frames: np.ndarray) -> torch.Tensor:
        """Raw float32 (n, outputs) on the grader's device, for frames (n, h, w, channels)."""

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
        """One explanation per frame (h, w, channels), by all of the settings' methods or by some."""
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
            reads_grids = any(METHODS[name].layer == CAM_LAYER for name in names)
            apart = self.cam and reads_grids and len(frames) > 1 and not self.cam.follow_the_batch
            return self.passes.batches.run_photographs(work, len(frames), apart=bool(apart))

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
        wanted = {METHODS[method].layer for method in methods}
        layers = self.cam.for_shape(frames.shape[1:3]) if self.cam and CAM_LAYER in wanted else []
        inputs, network = self.grader.inputs(frames), self._adapter.network
        with ExitStack() as hooks, torch.set_grad_enabled(bool(layers)):
            evidence = hooks.enter_context(
                capturing(network, [("evidence", 0)] if "evidence" in wanted else [])
            )
            features = hooks.enter_context(capturing(network, [(each.name, each.number) for each in layers]))
            outputs = self.passes.forward(inputs.clone())
            batch = Batch(
                self.grader, self.settings, self.passes, image_ids, frames, inputs, outputs.detach()
            )
            gradients = torch.autograd.grad(batch.score(outputs).sum(), features) if layers else ()
        batch.grids = [
            Grid(*pair)
            for layer, values, gradient in zip(layers, features, gradients, strict=True)
            for pair in zip(layer.grids(values.detach()), layer.grids(gradient), strict=True)
        ]
        return replace(batch, evidence=evidence[0].detach()) if evidence else batch


def adapted(grader: Grader, probe: torch.Tensor) -> Adapter:
    key = grader.spec.head.key if isinstance(grader.spec.head, ImportedHead) else None
    try:
        return Adapter(frozen_copy(grader.network), key).adapt(probe)
    except RuntimeError as error:
        raise InputError(f"The network fails on an input of shape {tuple(probe.shape)}: {error}") from error


def _method(name: str) -> Callable[[Batch], list[Heatmap]]:
    return import_module(f"{__package__}.{name}").explain
