"""A grader ready to run."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Self

import numpy as np
import torch
from torch import nn

from fundus_models.bundle import ModelBundle
from fundus_models.exchange import GraderInput, grader_input
from fundus_models.imaging.photograph import PhotographFile
from fundus_models.imaging.presegmentation import paint_lesions
from fundus_models.networks.graders import build_grader
from fundus_models.networks.inputs import network_inputs
from fundus_models.networks.saved import open_saved
from fundus_models.networks.weights import dump_weights, load_weights
from fundus_models.segmenter import Segmenter
from fundus_models.specs import GraderSpec, SavedNetwork


@dataclass(frozen=True)
class Grader:
    """`network` is the plain module, as trained, in evaluation mode."""

    spec: GraderSpec
    network: nn.Module
    presegmenter: Segmenter | None = None

    @classmethod
    def load(cls, bundle: ModelBundle, device: torch.device | str = "cpu") -> Self:
        spec = bundle.grader
        if isinstance(spec.network, SavedNetwork):
            return cls(spec, open_saved(spec.network, bundle.weights, device))
        presegmenter = Segmenter.untrained(spec.presegmenter) if spec.presegmenter else None
        grader = cls(spec, build_grader(spec.network, spec.head.outputs), presegmenter)
        load_weights(grader._modules(), bundle.weights)
        grader._modules().to(device).eval()
        return grader

    def bundle(self, half: bool = False) -> ModelBundle:
        """For any network but a `SavedNetwork`, whose bundle holds the file that it came in."""
        return ModelBundle(self.spec, dump_weights(self._modules(), half))

    @property
    def device(self) -> torch.device:
        tensors = chain(self.network.parameters(), self.network.buffers(), [torch.empty(0)])
        return next(tensors).device

    def frame(self, file: PhotographFile) -> np.ndarray:
        """What the network sees of a photograph, as in `GraderInput.frame`."""
        return painted_frames(
            [grader_input(self.spec.preprocessing, self.spec.presegmenter, file)], self.presegmenter
        )[0]

    def inputs(self, frames: np.ndarray) -> torch.Tensor:
        """Frames (n, h, w, channels) as the network's float32 (n, channels, h, w) input."""
        return network_inputs(frames, self.spec.preprocessing, self.device)

    def _modules(self) -> nn.Module:
        painter = {"presegmenter": self.presegmenter.networks} if self.presegmenter else {}
        return nn.ModuleDict({"grader": self.network, **painter})


def painted_frames(inputs: Sequence[GraderInput], presegmenter: Segmenter | None) -> np.ndarray:
    """What a grader sees, in training and afterwards: frames (n, h, w, channels)."""
    if presegmenter is None:
        return np.stack([each.frame for each in inputs])
    frames = []
    for each, outputs in zip(inputs, presegmenter.predict([each.to_paint for each in inputs]), strict=True):
        masks = {region: output.mask() for region, output in outputs.items()}
        frames.append(paint_lesions(each.frame, each.geometry, masks))
    return np.stack(frames)
