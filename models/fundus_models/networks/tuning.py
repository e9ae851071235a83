"""A faster copy of any network for inference, used only where a probe shows the same results."""

import copy
import logging
from collections import Counter
from collections.abc import Collection

import torch
from torch import nn
from torch.nn.utils import fuse_conv_bn_weights

from fundus_models.errors import InputError
from fundus_models.networks.tracing import Call, input_gradient, recording, relative_error

OUTPUT_TOLERANCE = 2e-4
GRADIENT_TOLERANCE = 2e-2  # rounding moves a few ReLUs across zero, and each changes the gradient by a step

log = logging.getLogger(__name__)


@torch.inference_mode(False)
def frozen_copy(network: nn.Module) -> nn.Module:
    """A float32 copy in evaluation mode, whose weights take no gradient."""
    try:
        return copy.deepcopy(network).float().eval().requires_grad_(False)
    except (RuntimeError, TypeError) as error:
        raise InputError(f"The network must allow copy.deepcopy, but: {error}") from error


@torch.inference_mode(False)
def tune(
    network: nn.Module, probe: torch.Tensor, gradients: bool = False, keep: Collection[str] = ()
) -> nn.Module:
    """A frozen copy of `network`, which takes and returns one tensor. `network` is left as it was.

    The copy is tuned if that leaves its output on `probe` unchanged, and with `gradients` the gradient of
    that output too. The submodules named in `keep` still give their own outputs to a hook.
    """
    tuned = frozen_copy(network)
    with recording(tuned) as calls:
        expected = _respond(tuned, probe, gradients)
    try:
        _fold_norms(tuned, calls, keep)
        tuned.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        errors = map(relative_error, _respond(tuned, probe, gradients), expected)
        if all(e <= limit for e, limit in zip(errors, (OUTPUT_TOLERANCE, GRADIENT_TOLERANCE), strict=False)):
            return tuned
        reason = "its results would change"
    except Exception as error:  # a foreign network can fail in any way on layers that it did not expect
        reason = str(error)
    log.warning("Running the network untuned: %s", reason)
    return frozen_copy(network)


def _respond(network: nn.Module, probe: torch.Tensor, gradients: bool) -> list[torch.Tensor]:
    with torch.set_grad_enabled(gradients):
        inputs = probe.detach().clone().requires_grad_(gradients)
        outputs = network(inputs.clone())
        return [outputs.detach(), input_gradient(outputs, inputs)] if gradients else [outputs]


def _fold_norms(network: nn.Module, calls: list[Call], keep: Collection[str]) -> None:
    uses = Counter(call.name for call in calls)
    for call in calls:
        norm, source = call.module, call.source
        if (
            isinstance(norm, nn.BatchNorm2d)
            and source
            and type(conv := source.module) is nn.Conv2d
            and uses[call.name] == uses[source.name] == 1
            and source.name not in keep
        ):
            conv.weight, conv.bias = fuse_conv_bn_weights(
                conv.weight, conv.bias, norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
            )
            network.set_submodule(call.name, getattr(norm, "act", nn.Identity()))
