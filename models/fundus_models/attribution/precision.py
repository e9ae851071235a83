"""Whether a method can run in half precision on a model, judged on one real photograph."""

from collections.abc import Callable, Sequence
from math import ceil

import numpy as np
import torch

from fundus_models.attribution.batch import Batch
from fundus_models.attribution.heatmap import Heatmap
from fundus_models.networks.heads import predicted_class

TOP_SHARE = 0.03
LEAST_AGREEMENT = 0.95


def choose_precision(
    explain: Callable[[Batch], list[Heatmap]], probe: Batch, candidates: Sequence[torch.dtype]
) -> torch.dtype:
    """The first candidate that keeps the prediction and 95% of the map's top 3%, or else float32."""
    (reference,) = explain(probe)
    for precision in candidates:
        try:
            with probe.passes.reduced_to(precision):
                classes = predicted_class(probe.grader.spec.head, probe.passes.forward(probe.inputs.clone()))
                (reduced,) = explain(probe)
        except RuntimeError:  # an operation with no half-precision kernel
            continue
        if (
            classes.equal(probe.classes)
            and top_agreement(reduced.values, reference.values) >= LEAST_AGREEMENT
        ):
            return precision
    return torch.float32


def top_agreement(values: np.ndarray, reference: np.ndarray) -> float:
    """The share of one map's top 3% of cells that are in the other's. A blank map agrees with nothing."""
    if not (values.any() and reference.any()):
        return 0.0
    count = ceil(TOP_SHARE * reference.size)
    ours, theirs = (np.argpartition(plane, -count, axis=None)[-count:] for plane in (values, reference))
    return len(np.intersect1d(ours, theirs)) / count
