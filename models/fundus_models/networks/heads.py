"""Read a grader's raw outputs, shape (n, head.outputs), according to its head."""

from collections.abc import Callable

import torch
from torch.nn import functional

from fundus_models.exchange import Prediction
from fundus_models.specs import Head


def cut_points(head: Head) -> tuple[float, ...]:
    """For a head with one output: where it passes from each class to the next."""
    halfway = tuple(k + 0.5 for k in range(len(head.classes) - 1))
    return head.cut_points or ((0.0,) if head.kind == "binary" else halfway)


def exceedance_logits(head: Head, outputs: torch.Tensor) -> torch.Tensor:
    """For a head with one output: the log-odds (n, classes - 1) that the class is above 0, 1, ..."""
    return (outputs - outputs.new_tensor(cut_points(head))) / (1 if head.kind == "binary" else head.spread)


def probabilities(head: Head, outputs: torch.Tensor) -> torch.Tensor:
    """(n, classes). Rows sum to one, except for a multi-label head."""
    if head.kind == "softmax":
        return outputs.softmax(1)
    if head.kind == "multilabel":
        return outputs.sigmoid()
    above = functional.pad(exceedance_logits(head, outputs).sigmoid(), (1, 0), value=1)
    return above - functional.pad(above[:, 1:], (0, 1))


def predicted_class(head: Head, outputs: torch.Tensor) -> torch.Tensor:
    """int64 (n,)."""
    return (exceedance_logits(head, outputs) > 0).sum(1) if head.outputs == 1 else outputs.argmax(1)


def disease_score(head: Head, outputs: torch.Tensor) -> torch.Tensor:
    """Evidence for disease, (n,): the log-odds of any class but the healthy one, or the single output."""
    if head.outputs == 1:
        return outputs[:, 0]
    diseased = outputs[:, 1:].logsumexp(1)
    return diseased - outputs[:, 0] if head.kind == "softmax" else diseased


def predictions(head: Head, outputs: torch.Tensor) -> list[Prediction]:
    outputs = outputs.cpu()
    classes, scores = predicted_class(head, outputs).tolist(), disease_score(head, outputs).tolist()
    return list(map(Prediction, outputs.numpy(), probabilities(head, outputs).numpy(), classes, scores))


def class_score(head: Head, outputs: torch.Tensor, classes: torch.Tensor) -> torch.Tensor:
    """Evidence for one class per row, (n,): its logit. A single output is negated for the healthy class."""
    if head.outputs == 1:
        return torch.where(classes > 0, outputs[:, 0], -outputs[:, 0])
    return outputs.gather(1, classes[:, None])[:, 0]


def evidence_map(maps: torch.Tensor, score: Callable[[torch.Tensor], torch.Tensor]) -> torch.Tensor:
    """A BagNet's class maps (n, outputs, h, w) as one map (n, h, w) of the evidence for `score(outputs)`.

    Its mean is the score wherever that is linear in the logits, as it is with one output or two.
    """
    with torch.enable_grad():
        outputs = maps.detach().mean((2, 3)).requires_grad_()
        (slopes,) = torch.autograd.grad(score(outputs).sum(), outputs)
    return (slopes[..., None, None] * maps).sum(1)
