"""Losses for graders and segmenters."""

import torch
from torch.nn import functional

from fundus_models.networks.heads import exceedance_logits
from fundus_models.networks.unet import region_probabilities
from fundus_models.specs import Head
from fundus_models.training.examples import UNSURE

_CELL = 32  # pixels
_EDGE = 4  # pixels; annotators disagree about the blocks of this size that touch a mask
_NEVER = 1e4  # a logit that no network gives


def grading_loss(
    head: Head, outputs: torch.Tensor, truth: torch.Tensor, smoothing: float = 0
) -> torch.Tensor:
    if head.kind == "softmax":
        return functional.cross_entropy(outputs, truth, label_smoothing=smoothing)
    if head.kind == "regression":
        return functional.mse_loss(outputs[:, 0], truth.to(outputs))
    if head.kind != "multilabel":
        outputs = exceedance_logits(head, outputs)
        truth = truth[:, None] > torch.arange(outputs.shape[1], device=truth.device)
    return functional.binary_cross_entropy_with_logits(outputs, _smoothed(truth.to(outputs), smoothing, 2))


def segmentation_loss(
    logits: torch.Tensor,
    coverage: torch.Tensor,
    annotated: torch.Tensor,
    exclusive: bool,
    smoothing: float = 0,
    dice_weight: float = 0,
) -> torch.Tensor:
    """Cross-entropy, averaged over output layers, plus Dice. A region that is not annotated adds nothing.

    `logits` is (n, kernels, classes, h, w), `coverage` (n, regions, h, w) in 0..1, `annotated` (n, regions).
    """
    known = annotated[..., None, None]
    if not exclusive:
        known = known & ((255 * coverage).round() != UNSURE)
    coverage = coverage * known
    if exclusive:
        loss = _marginal_cross_entropy(logits, coverage, known, smoothing)
    else:
        target = _smoothed(coverage, smoothing, 2)[:, None].expand_as(logits)
        loss = functional.binary_cross_entropy_with_logits(logits, target, known[:, None].to(logits))
    if not dice_weight:
        return loss
    predicted = region_probabilities(logits, exclusive) * known
    # The constant, a few pixels' worth, keeps a batch without some region from dominating the gradient.
    overlap = 2 * (predicted * coverage).sum((0, 2, 3)) + 10
    return loss + dice_weight * (1 - overlap / ((predicted + coverage).sum((0, 2, 3)) + 10)).mean()


def peak_loss(logits: torch.Tensor, coverage: torch.Tensor, annotated: torch.Tensor) -> torch.Tensor:
    """Mines hard negatives: the cross-entropy of each cell's likeliest unmarked pixel, and likeliest marked.

    A mean over pixels barely feels a false dot, which here costs as much as a false blot. Shapes are as for
    `segmentation_loss`, with one sigmoid a region.
    """
    logits = logits.mean(1)
    near = functional.max_pool2d(_peaks(coverage, _EDGE), 3, 1, 1) > 0
    false = _peaks(_peaks(logits, _EDGE).masked_fill(near, -_NEVER), _CELL // _EDGE)
    true = _peaks(logits.masked_fill(coverage < 0.5, -_NEVER), _CELL)
    each = functional.softplus(false) + functional.softplus(-true) * (true > -_NEVER)
    return (each * annotated[..., None, None]).mean()


def _peaks(planes: torch.Tensor, side: int) -> torch.Tensor:
    return functional.max_pool2d(planes.contiguous(memory_format=torch.channels_last), side)


def _marginal_cross_entropy(
    logits: torch.Tensor, coverage: torch.Tensor, known: torch.Tensor, smoothing: float
) -> torch.Tensor:
    """An unmarked pixel may be background or any region that was not annotated, so those share one class."""
    log_p = logits.log_softmax(2)
    could_be_unmarked = functional.pad(~known, (0, 0, 0, 0, 0, 1), value=True)[:, None]
    log_unmarked = log_p.masked_fill(~could_be_unmarked, -torch.inf).logsumexp(2)
    marked = coverage / coverage.sum(1, keepdim=True).clamp(min=1)
    marked = _smoothed(marked, smoothing, known.sum(1, keepdim=True) + 1) * known
    unmarked = 1 - marked.sum(1, keepdim=True)
    return -((marked[:, None] * log_p[:, :, :-1]).sum(2) + unmarked * log_unmarked).mean()


def _smoothed(target: torch.Tensor, smoothing: float, classes: int | torch.Tensor) -> torch.Tensor:
    return target * (1 - smoothing) + smoothing / classes if smoothing else target
