"""Read a grader's raw outputs, shape (n, head.outputs), according to its head."""

from collections.abc import Callable

import torch
from torch.nn import functional

from fundus_models.exchange import Prediction
from fundus_models.specs import Head, ImportedHead

_ONE_FOR_EACH_CLASS = ("softmax", "multilabel")
_SMALLEST, _NEAR_ONE = 1e-30, 2**-25  # in float32, a probability can come much nearer to 0 than to 1


def cut_points(head: Head) -> tuple[float, ...]:
    """For a head with one output: where it passes from each class to the next."""
    halfway = tuple(k + 0.5 for k in range(len(head.classes) - 1))
    return head.cut_points or ((0.0,) if head.kind == "binary" else halfway)


def as_logits(head: Head, outputs: torch.Tensor) -> torch.Tensor:
    """The outputs as logits in the order of the classes, whatever form the network gives them in."""
    if not isinstance(head, ImportedHead):
        return outputs
    logits = outputs
    if head.scale == "probabilities":
        logits = outputs.clamp_min(_SMALLEST).log()
        if head.kind != "softmax":
            logits = logits - (1 - outputs).clamp_min(_NEAR_ONE).log()
    if head.order is None:
        return logits
    return -logits if head.kind == "binary" else logits[:, list(head.order)]


def exceedance_logits(head: Head, outputs: torch.Tensor) -> torch.Tensor:
    """For any head but a softmax or multi-label one: log-odds (n, classes - 1) of a class above 0, 1, ..."""
    logits = as_logits(head, outputs)
    if head.kind == "cumulative":
        return logits
    if head.kind == "conditional":
        above = functional.logsigmoid(logits).cumsum(1)
        return above - (-above.expm1()).clamp_min(_SMALLEST).log()
    return (logits - logits.new_tensor(cut_points(head))) / (1 if head.kind == "binary" else head.spread)


def probabilities(head: Head, outputs: torch.Tensor) -> torch.Tensor:
    """(n, classes). Rows sum to one, except for a multi-label head."""
    if head.kind == "softmax":
        return as_logits(head, outputs).softmax(1)
    if head.kind == "multilabel":
        return as_logits(head, outputs).sigmoid()
    # Cumulative outputs that were trained apart need not fall from one class to the next.
    above = functional.pad(exceedance_logits(head, outputs).sigmoid().cummin(1).values, (1, 0), value=1)
    return above - functional.pad(above[:, 1:], (0, 1))


def predicted_class(head: Head, outputs: torch.Tensor) -> torch.Tensor:
    """int64 (n,)."""
    if head.kind in _ONE_FOR_EACH_CLASS:
        return as_logits(head, outputs).argmax(1)
    return (exceedance_logits(head, outputs) > 0).sum(1)


def disease_score(head: Head, outputs: torch.Tensor) -> torch.Tensor:
    """Evidence for disease, (n,): the log-odds of any class but the healthy one, or the single output."""
    logits = as_logits(head, outputs)
    if head.kind not in _ONE_FOR_EACH_CLASS:
        return logits[:, 0]
    diseased = logits[:, 1:].logsumexp(1)
    return diseased - logits[:, 0] if head.kind == "softmax" else diseased


def predictions(head: Head, outputs: torch.Tensor) -> list[Prediction]:
    outputs = outputs.cpu()
    classes, scores = predicted_class(head, outputs).tolist(), disease_score(head, outputs).tolist()
    return list(map(Prediction, outputs.numpy(), probabilities(head, outputs).numpy(), classes, scores))


def class_score(head: Head, outputs: torch.Tensor, classes: torch.Tensor) -> torch.Tensor:
    """Evidence for one class per row, (n,): its logit, or else that of reaching it or of health."""
    logits = as_logits(head, outputs)
    if head.kind in _ONE_FOR_EACH_CLASS:
        return logits.gather(1, classes[:, None])[:, 0]
    reaching = logits.gather(1, (classes[:, None] - 1).clamp(0, head.outputs - 1))[:, 0]
    return torch.where(classes > 0, reaching, -reaching)


def evidence_map(maps: torch.Tensor, score: Callable[[torch.Tensor], torch.Tensor]) -> torch.Tensor:
    """A BagNet's class maps (n, outputs, h, w) as one map (n, h, w) of the evidence for `score(outputs)`.

    Its mean is the score wherever that is linear in the logits, as it is with one output or two.
    """
    with torch.enable_grad():
        outputs = maps.detach().mean((2, 3)).requires_grad_()
        (slopes,) = torch.autograd.grad(score(outputs).sum(), outputs)
    return (slopes[..., None, None] * maps).sum(1)
