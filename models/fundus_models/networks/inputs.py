"""From frames to the tensor that a network takes."""

import numpy as np
import torch

from fundus_models.imaging.own_preprocessing import OwnPreprocessing
from fundus_models.imaging.preprocessing import Preprocessing


def network_inputs(
    frames: np.ndarray, preprocessing: Preprocessing | OwnPreprocessing, device: torch.device
) -> torch.Tensor:
    """A grader's frames (n, h, w, channels) as float32 (n, channels, h, w), stored channels-last."""
    if isinstance(preprocessing, OwnPreprocessing):
        return torch.tensor(frames, device=device).permute(0, 3, 1, 2)
    return normalise(as_images(frames, device), preprocessing)


def noise_inputs(
    preprocessing: Preprocessing | OwnPreprocessing,
    count: int,
    device: torch.device,
    shape: tuple[int, ...] | None = None,
) -> torch.Tensor:
    """Like `network_inputs`, for frames of noise that is the same every time."""
    black, white = torch.tensor([preprocessing.black, preprocessing.white])
    size = (count, *(shape or preprocessing.shape), len(black))
    noise = torch.lerp(black, white, torch.rand(size, generator=torch.Generator().manual_seed(0)))
    return noise.to(device).permute(0, 3, 1, 2)


def as_images(frames: np.ndarray | torch.Tensor, device: torch.device) -> torch.Tensor:
    """uint8 (n, h, w, 3) frames as float32 (n, 3, h, w) in 0..1 on the device, stored channels-last."""
    tensor = torch.tensor(frames) if isinstance(frames, np.ndarray) else frames
    if device.type == "cuda":
        tensor = tensor.pin_memory().to(device, non_blocking=True)
    return tensor.permute(0, 3, 1, 2).float().div_(255)


def normalise(images: torch.Tensor, preprocessing: Preprocessing) -> torch.Tensor:
    """Images in 0..1, shape (n, 3, h, w), on the network's own scale."""
    # Repeated along a row, they let a channels-last image be worked on a whole row at a time.
    row = images.new_tensor([preprocessing.mean, preprocessing.std]).repeat(1, images.shape[3])
    mean, std = row.view(2, 1, -1, 3).permute(0, 3, 1, 2)
    return (images - mean).div_(std)
