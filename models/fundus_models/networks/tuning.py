"""A faster copy of any network for inference, used only where a probe shows the same results."""

import copy
import ctypes
import logging
import platform
from collections import Counter
from collections.abc import Collection
from contextlib import AbstractContextManager, ExitStack
from typing import Any

import torch
from timm.layers import BatchNormAct2d, Conv2dSame
from timm.models._efficientnet_blocks import SqueezeExcite
from torch import nn
from torch.nn.utils import fuse_conv_bn_weights

from fundus_models.errors import InputError
from fundus_models.networks.packed import ACTIVATIONS, PackedConv, SummedSqueezeExcite, packable
from fundus_models.networks.tracing import Call, input_gradient, recording, relative_error

OUTPUT_TOLERANCE = 2e-4
GRADIENT_TOLERANCE = 2e-2  # rounding moves a few ReLUs across zero, and each changes the gradient by a step
FUSABLE = {nn.BatchNorm2d, BatchNormAct2d, *ACTIVATIONS} - {nn.Identity}

log = logging.getLogger(__name__)


@torch.inference_mode(False)
def frozen_copy(network: nn.Module) -> nn.Module:
    """A float32 copy in evaluation mode, whose weights take no gradient."""
    try:
        copied = copy.deepcopy(network).float().eval()
    except (RuntimeError, TypeError) as error:
        raise InputError(f"The network must allow copy.deepcopy, but: {error}") from error
    for parameter in copied.parameters():
        parameter.requires_grad_(False)
    return copied


@torch.inference_mode(False)
def tune(
    network: nn.Module, probe: torch.Tensor, gradients: bool = False, keep: Collection[str] = ()
) -> nn.Module:
    """A frozen copy of `network`, which returns a tensor or a sequence of them. `network` is not changed.

    The copy is tuned as far as leaves its output on `probe` the same, and with `gradients` that output's
    gradient too. The submodules named in `keep` still give their own outputs to a hook. The copy stays on
    its device, and takes inputs of any shape that `network` does.
    """
    keep_freed_memory()
    tuned = frozen_copy(network)
    with recording(tuned) as calls:
        expected = _respond(tuned, probe, gradients, keep)
    for pack in (True, False):
        try:
            _fuse(tuned, calls, keep, pack)
            results = zip(_respond(tuned, probe, gradients, keep), expected, strict=True)
            if all(relative_error(found, wanted) <= limit for (found, _), (wanted, limit) in results):
                return tuned
            reason = "tuning would change its results"
        except Exception as error:  # a foreign network can fail in any way on layers that it did not expect
            reason = str(error)
        tuned = frozen_copy(network)
    log.warning("Running the network untuned: %s", reason)
    return tuned


def full_precision() -> AbstractContextManager:
    """Within the block, float32 means float32. By default, cuDNN rounds convolutions to TF32."""
    cudnn = torch.backends.cudnn
    return cudnn.flags(cudnn.enabled, cudnn.benchmark, deterministic=cudnn.deterministic, allow_tf32=False)


def keep_freed_memory() -> None:
    """Make glibc reuse freed activations. Otherwise it returns them, and each pass faults them in again."""
    if platform.system() == "Linux" and hasattr(libc := ctypes.CDLL(None), "mallopt"):
        trim_threshold, top_pad, most_mappings = -1, -2, -4  # from malloc.h
        libc.mallopt(trim_threshold, 1 << 30)
        # A thread's own heaps are this large, and go once empty if it is less.
        libc.mallopt(top_pad, 64 << 20)
        libc.mallopt(most_mappings, 0)


def _respond(
    network: nn.Module, probe: torch.Tensor, gradients: bool, keep: Collection[str]
) -> list[tuple[torch.Tensor, float]]:
    """Everything that tuning must not change, each with its tolerance."""
    values: list[torch.Tensor] = []
    with ExitStack() as hooks, torch.set_grad_enabled(gradients), full_precision():
        for layer in map(network.get_submodule, keep):
            hooks.enter_context(
                layer.register_forward_hook(lambda _, __, output: values.append(output.clone()))
            )
        inputs = probe.detach().clone().requires_grad_(gradients)
        outputs = network(inputs.clone())
        values += outputs if isinstance(outputs, list | tuple) else [outputs]
        results = [(value.detach(), OUTPUT_TOLERANCE) for value in values]
        return [*results, (input_gradient(values[-1], inputs), GRADIENT_TOLERANCE)] if gradients else results


def _fuse(network: nn.Module, calls: list[Call], keep: Collection[str], pack: bool) -> None:
    """Fold into each convolution the batch norm that follows it, and with `pack` the activation too."""
    uses = Counter(call.name for call in calls)
    once = [call for call in calls if uses[call.name] == 1]
    kept = {call.origin for call in calls if call.name in keep}
    readers = {call.source: call for call in once if call.source not in kept and type(call.module) in FUSABLE}
    convs = [call for call in once if type(call.module) in (nn.Conv2d, Conv2dSame)]
    for call in convs:
        conv: Any = network.get_submodule(call.name)
        after = readers.get(call)
        if after and isinstance(norm := after.module, nn.BatchNorm2d) and norm.track_running_stats:
            arguments: Any = norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
            conv.weight, conv.bias = fuse_conv_bn_weights(conv.weight, conv.bias, *arguments)
            network.set_submodule(after.name, getattr(norm, "act", nn.Identity()))
            after = after if isinstance(norm, BatchNormAct2d) else readers.get(after)
        conv.to(memory_format=torch.channels_last)
        if pack and packable(conv) and call.shape[2:] != (1, 1):
            activation = type(network.get_submodule(after.name)) if after else None
            # The first convolution stays affine, which lets Integrated Gradients run it only once.
            if after and activation in ACTIVATIONS and call is not convs[0]:
                network.set_submodule(after.name, nn.Identity())
            else:
                activation = nn.Identity
            network.set_submodule(call.name, PackedConv(conv, activation))
    for call in once:
        if pack and type(call.module) is SqueezeExcite:
            network.set_submodule(call.name, SummedSqueezeExcite(network.get_submodule(call.name)))
