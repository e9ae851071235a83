"""Run a segmentation network over a frame of any size in bounded memory."""

from collections.abc import Iterator
from itertools import product

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from fundus_models.networks.inputs import as_images, normalise
from fundus_models.networks.unet import STRIDE, region_probabilities
from fundus_models.specs import SegmenterPart

TILE = 1280
MARGIN = 128  # dropped from each inner edge of a tile, where the network lacks context


@torch.no_grad()
def predict_tiled(
    network: nn.Module, part: SegmenterPart, frames: np.ndarray, tile: int = TILE, margin: int = MARGIN
) -> torch.Tensor:
    """float16 (n, regions, h, w) probabilities on the network's device, for uint8 (n, h, w, 3) frames."""
    count, height, width, _ = frames.shape
    device = next(network.parameters()).device
    result = torch.empty(count, len(part.regions), height, width, dtype=torch.float16, device=device)
    for (rows, top, bottom), (columns, left, right) in product(
        _spans(height, tile, margin), _spans(width, tile, margin)
    ):
        inputs = normalise(as_images(frames[:, rows, columns], device), part.preprocessing)
        below, beside = (-side % STRIDE for side in inputs.shape[2:])
        logits = network(functional.pad(inputs, (0, beside, 0, below)) if below or beside else inputs)
        kept = logits[
            ..., top - rows.start : bottom - rows.start, left - columns.start : right - columns.start
        ]
        result[..., top:bottom, left:right] = region_probabilities(kept, part.network.exclusive)
    return result


def _spans(length: int, tile: int, margin: int) -> Iterator[tuple[slice, int, int]]:
    """Each tile along one axis, and the start and stop of the part of it that is kept."""
    for start in range(0, max(length - 2 * margin, 1), tile - 2 * margin):
        stop = min(start + tile, length)
        yield slice(start, stop), start + margin if start else 0, stop - margin if stop < length else stop
