"""A copy of any network with its batch norms folded, used only where a probe shows the same results."""

import copy
import logging
from collections import Counter
from collections.abc import Collection
from contextlib import ExitStack
from typing import Any

import torch
from timm.layers import BatchNormAct2d, Conv2dSame
from torch import nn
from torch.nn.utils import fuse_conv_bn_weights

from fundus_models.errors import InputError
from fundus_models.networks.precision import tf32
from fundus_models.networks.tracing import Call, input_gradient, recording, relative_error

OUTPUT_TOLERANCE = 2e-4
GRADIENT_TOLERANCE = 2e-2  # rounding moves a few ReLUs across zero, and each changes the gradient by a step


log = logging.getLogger(__name__)


@torch.inference_mode(False)
def frozen_copy[Network: nn.Module](network: Network) -> Network:
    """A float32 copy in evaluation mode, whose weights take no gradient."""
    try:
        with torch.no_grad():  # or a TorchScript module's copy would stay tied to the original
            copied = copy.deepcopy(network).float().eval()
    except (RuntimeError, TypeError) as error:
        raise InputError(f"The network must allow copy.deepcopy, but: {error}") from error
    for parameter in copied.parameters():
        parameter.requires_grad_(False)
    return copied


@torch.inference_mode(False)
def folded[Network: nn.Module](
    network: Network, probe: torch.Tensor, gradients: bool = False, keep: Collection[str] = ()
) -> Network:
    """A frozen copy of `network`, which returns a tensor or a sequence of them. `network` is not changed.

    The copy is folded if that leaves its output on `probe` the same, and with `gradients` that output's
    gradient too. The submodules named in `keep` still give their own outputs to a hook. The copy stays on
    its device, and takes inputs of any shape that `network` does.
    """
    copied = frozen_copy(network)
    with recording(copied) as calls:
        expected = _respond(copied, probe, gradients, keep)
    try:
        _fold(copied, calls, keep)
        results = zip(_respond(copied, probe, gradients, keep), expected, strict=True)
        if all(relative_error(found, wanted) <= limit for (found, _), (wanted, limit) in results):
            return copied
        reason = "folding its batch norms would change its results"
    except Exception as error:  # a foreign network can fail in any way on layers that it did not expect
        reason = str(error)
    log.info("Running the network untuned: %s", reason)
    return frozen_copy(network)


def _respond(
    network: nn.Module, probe: torch.Tensor, gradients: bool, keep: Collection[str]
) -> list[tuple[torch.Tensor, float]]:
    """Everything that folding must not change, each with its tolerance."""
    values: list[torch.Tensor] = []
    with ExitStack() as hooks, torch.set_grad_enabled(gradients), tf32(probe.device, allowed=False):
        for layer in map(network.get_submodule, keep):
            hooks.enter_context(
                layer.register_forward_hook(lambda _, __, output: values.append(output.clone()))
            )
        inputs = probe.detach().clone().requires_grad_(gradients)
        outputs = network(inputs.clone())
        values += outputs if isinstance(outputs, list | tuple) else [outputs]
        results = [(value.detach(), OUTPUT_TOLERANCE) for value in values]
        return [*results, (input_gradient(values[-1], inputs), GRADIENT_TOLERANCE)] if gradients else results


def _fold(network: nn.Module, calls: list[Call], keep: Collection[str]) -> None:
    """Fold into each convolution the batch norm that follows it, and store its weights channels-last."""
    uses = Counter(call.name for call in calls)
    once = [call for call in calls if uses[call.name] == 1]
    kept = {call.origin for call in calls if call.name in keep}
    norms = {call.source: call for call in once if type(call.module) in (nn.BatchNorm2d, BatchNormAct2d)}
    for call in once:
        if type(call.module) not in (nn.Conv2d, Conv2dSame):
            continue
        conv: Any = call.module
        norm: Any = norms[call].module if call in norms and call not in kept else None
        if norm and norm.track_running_stats:
            statistics = norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
            conv.weight, conv.bias = fuse_conv_bn_weights(conv.weight, conv.bias, *statistics)
            network.set_submodule(norms[call].name, getattr(norm, "act", nn.Identity()))
        conv.to(memory_format=torch.channels_last)
        if conv.kernel_size == (1, 1) and call.shape[2:] != (1, 1) and _has_avx512(conv.weight.device):
            # On one thread, PyTorch gives oneDNN a 1x1 convolution only if it is strided or dilated.
            # Dilating a single tap changes nothing, and on a grid oneDNN is much faster than the fallback.
            conv.dilation = (2, 2)


def _has_avx512(device: torch.device) -> bool:
    return device.type == "cpu" and torch.backends.cpu.get_cpu_capability() == "AVX512"
