"""A segmenter ready to run."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import torch
from torch import nn

from fundus_models.bundle import ModelBundle
from fundus_models.networks.batches import Batches, is_out_of_memory
from fundus_models.networks.folding import folded
from fundus_models.networks.precision import tf32
from fundus_models.networks.tiles import MARGIN, TILE, predict_tiled
from fundus_models.networks.unet import UNetwork
from fundus_models.networks.weights import dump_weights, load_weights
from fundus_models.segmentation import ONE_PER_EYE, RegionOutput, SegmenterFrame
from fundus_models.specs import SegmenterSpec


@dataclass
class Segmenter:
    """`networks` holds one module for each of `spec.parts`, in evaluation mode."""

    spec: SegmenterSpec
    networks: nn.ModuleList
    tile: int = TILE
    _batches: dict[int, Batches] = field(default_factory=dict)

    @classmethod
    def untrained(cls, spec: SegmenterSpec) -> Self:
        return cls(
            spec, nn.ModuleList(UNetwork(part.network, len(part.regions)) for part in spec.parts).eval()
        )

    @classmethod
    def load(cls, bundle: ModelBundle, device: torch.device | str = "cpu") -> Self:
        segmenter = cls.untrained(bundle.segmenter)
        load_weights(segmenter.networks, bundle.weights)
        segmenter.networks.to(device)
        return segmenter

    def bundle(self, half: bool = False) -> ModelBundle:
        return ModelBundle(self.spec, dump_weights(self.networks, half))

    @property
    def device(self) -> torch.device:
        return next(self.networks.parameters()).device

    def folded(self) -> "Segmenter":
        probe = torch.randn(1, 3, 128, 128, generator=torch.Generator().manual_seed(0)).to(self.device)
        return Segmenter(self.spec, nn.ModuleList(folded(network, probe) for network in self.networks))

    def predict(
        self, photographs: Sequence[Sequence[SegmenterFrame]], probabilities: bool = False
    ) -> list[dict[str, RegionOutput]]:
        """Each photograph's regions, from its frames. Frames of one network and shape share a batch."""
        alike = defaultdict(list)
        for owner, frames in enumerate(photographs):
            for frame in frames:
                alike[frame.part, frame.pixels.shape].append((owner, frame))
        found: list[dict[str, RegionOutput]] = [{} for _ in photographs]
        for group in alike.values():
            owners, frames = zip(*group, strict=True)
            for owner, outputs in zip(owners, self._predict_alike(frames, probabilities), strict=True):
                found[owner] |= outputs
        return found

    def _predict_alike(
        self, frames: Sequence[SegmenterFrame], probabilities: bool
    ) -> list[dict[str, RegionOutput]]:
        index = frames[0].part
        part = self.spec.parts[index]
        if index not in self._batches:
            self._batches[index] = Batches(min(part.preprocessing.size, self.tile), self.device)

        def work(rows: range) -> list[dict[str, RegionOutput]]:
            batch = frames[rows.start : rows.stop]
            planes = self._probabilities(index, np.stack([frame.pixels for frame in batch]))
            found: list[dict[str, RegionOutput]] = [{} for _ in batch]
            for region, plane in zip(part.regions, planes.unbind(1), strict=True):
                threshold = self.spec.threshold(region)
                if probabilities or region in ONE_PER_EYE:
                    values = plane.cpu().numpy()
                else:
                    values = np.packbits(
                        (plane.float() >= float(np.float16(threshold))).cpu().numpy(), axis=2
                    )
                for outputs, frame, own in zip(found, batch, values, strict=True):
                    if region in frame.regions:
                        outputs[region] = RegionOutput(region, threshold, frame.geometry, frame.rows, own)
            return found

        return self._batches[index].run_photographs(work, len(frames))

    def _probabilities(self, index: int, pixels: np.ndarray) -> torch.Tensor:
        """If even one frame does not fit in memory, the tiles shrink for good."""
        while True:
            try:
                with tf32(self.device, allowed=True):
                    return predict_tiled(self.networks[index], self.spec.parts[index], pixels, self.tile)
            except RuntimeError as error:
                if len(pixels) > 1 or self.tile <= 4 * MARGIN or not is_out_of_memory(error):
                    raise
                self.tile -= 2 * MARGIN
