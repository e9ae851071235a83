"""Run a segmentation network over a frame of any size in bounded memory."""

from collections.abc import Iterator
from itertools import product

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from fundus_models.imaging.preprocessing import Preprocessing
from fundus_models.networks.inputs import as_images, normalise
from fundus_models.networks.unet import STRIDE, region_probabilities
from fundus_models.specs import SegmenterPart

TILE = 1280
MARGIN = 128  # dropped from each inner edge of a tile, where the network lacks context


@torch.no_grad()
def predict_tiled(
    network: nn.Module,
    part: SegmenterPart,
    frame: np.ndarray,
    tile: int = TILE,
    margin: int = MARGIN,
    out: np.ndarray | None = None,
) -> np.ndarray:
    """float16 (regions, h, w) probabilities for a uint8 (h, w, 3) frame, written to `out` if given."""
    height, width = frame.shape[:2]
    result = np.empty((len(part.regions), height, width), np.float16) if out is None else out
    for (rows, top, bottom), (columns, left, right) in product(
        _spans(height, tile, margin), _spans(width, tile, margin)
    ):
        logits = network(_padded_input(frame[rows, columns], part.preprocessing, network))
        kept = logits[
            ..., top - rows.start : bottom - rows.start, left - columns.start : right - columns.start
        ]
        result[:, top:bottom, left:right] = region_probabilities(kept, part.network.exclusive)[0].half().cpu()
    return result


def _padded_input(pixels: np.ndarray, preprocessing: Preprocessing, network: nn.Module) -> torch.Tensor:
    inputs = normalise(as_images(pixels[None], next(network.parameters()).device), preprocessing)
    below, beside = (-side % STRIDE for side in pixels.shape[:2])
    return functional.pad(inputs, (0, beside, 0, below)) if below or beside else inputs


def _spans(length: int, tile: int, margin: int) -> Iterator[tuple[slice, int, int]]:
    """Each tile along one axis, and the start and stop of the part of it that is kept."""
    for start in range(0, max(length - 2 * margin, 1), tile - 2 * margin):
        stop = min(start + tile, length)
        yield slice(start, stop), start + margin * (start > 0), stop - margin * (stop < length)
