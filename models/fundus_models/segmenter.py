"""A segmenter ready to run."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np
import torch
from torch import nn

from fundus_models.bundle import ModelBundle
from fundus_models.imaging.photograph import Photograph
from fundus_models.imaging.placed import PlacedMap
from fundus_models.networks.tiles import predict_tiled
from fundus_models.networks.unet import UNetwork
from fundus_models.networks.weights import dump_weights, load_weights
from fundus_models.specs import SegmenterPart, SegmenterSpec

ONE_PER_EYE = ("OD", "MC")


@dataclass(frozen=True)
class Segmenter:
    """`networks` holds one module for each of `spec.parts`, in evaluation mode."""

    spec: SegmenterSpec
    networks: nn.ModuleList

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

    def probabilities(
        self, photograph: Photograph, regions: Collection[str] | None = None
    ) -> dict[str, PlacedMap]:
        """Each region's float16 probability. A network that marks none of `regions` is not run."""
        wanted = set(self.spec.regions if regions is None else regions)
        maps: dict[str, PlacedMap] = {}
        for part, network in zip(self.spec.parts, self.networks, strict=True):
            if wanted.intersection(part.regions):
                maps |= _predict(part, network, photograph)
        return {region: placed for region, placed in maps.items() if region in wanted}

    def masks(self, photograph: Photograph, regions: Collection[str] | None = None) -> dict[str, PlacedMap]:
        """Each region's boolean mask."""
        return {
            region: PlacedMap(_at_least(placed.values, self.spec.threshold(region)), placed.extent)
            for region, placed in self.probabilities(photograph, regions).items()
        }


def _predict(part: SegmenterPart, network: nn.Module, photograph: Photograph) -> dict[str, PlacedMap]:
    geometry = part.preprocessing.geometry(photograph)
    retina = geometry.retina()
    # Most cameras clip the circle's top and bottom. The empty rows need no inference.
    lit = np.flatnonzero(retina.any(axis=1))
    rows = (
        slice(lit[0] // 32 * 32, -(-(lit[-1] + 1) // 32) * 32)
        if part.preprocessing.size > 512
        else slice(None)
    )
    planes = np.zeros((len(part.regions), *retina.shape), np.float16)
    predict_tiled(network, part, part.preprocessing.frame(photograph)[rows], out=planes[:, rows])
    planes[:, ~retina] = 0
    for region, plane in zip(part.regions, planes, strict=True):
        if region in ONE_PER_EYE:
            _keep_strongest_blob(plane, part.thresholds.get(region, 0.5))
    return {
        region: PlacedMap(plane, geometry.crop) for region, plane in zip(part.regions, planes, strict=True)
    }


def _keep_strongest_blob(probability: np.ndarray, threshold: float) -> None:
    """Zero the other blobs, in place. Each is taken with its faint fringe, so the kept edge stays smooth."""
    count, blobs = cv2.connectedComponents(_at_least(probability, threshold / 2).view(np.uint8))
    if count > 2:
        strength = np.bincount(blobs[blobs > 0], probability[blobs > 0].astype(float) ** 2)
        probability[(blobs > 0) & (blobs != strength.argmax())] = 0


def _at_least(probability: np.ndarray, threshold: float) -> np.ndarray:
    """Non-negative floats are ordered like their bit patterns, which NumPy compares far faster."""
    return probability.view(np.uint16) >= np.float16(threshold).view(np.uint16)
