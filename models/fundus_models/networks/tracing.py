"""Learn how a network is wired by watching one pass. Unlike symbolic tracing, this works for any code."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial

import torch
from torch import nn
from torch.autograd.graph import GradientEdge, get_gradient_edge
from torch.utils.weak import WeakIdKeyDictionary


@dataclass(eq=False)
class Call:
    """One use of one submodule."""

    name: str
    module: nn.Module
    source: "Call | None"
    """The innermost call whose output, unchanged since, was this call's input."""
    origin: "Call | None" = None
    """The innermost call that gave this call's output: itself, unless it only passes a tensor on."""
    shape: tuple[int, ...] = ()
    """The output's shape, if it is a tensor."""
    edge: GradientEdge | None = None
    """The output's place in the autograd graph, before any later in-place operation."""


@contextmanager
def recording(network: nn.Module) -> Iterator[list[Call]]:
    """The calls made within the block, in the order in which they returned."""
    calls: list[Call] = []
    running: list[Call] = []
    makers = WeakIdKeyDictionary()

    def maker(tensor: object) -> Call | None:
        if not isinstance(tensor, torch.Tensor) or tensor.is_inference():
            return None
        call, version = makers.get(tensor, (None, None))
        return call if version == tensor._version else None

    def enter(name: str, module: nn.Module, arguments: tuple) -> None:
        running.append(Call(name, module, maker(arguments[0]) if arguments else None))

    def leave(module: nn.Module, arguments: tuple, output: object) -> None:
        calls.append(call := running.pop())
        if isinstance(output, torch.Tensor):
            call.shape = tuple(output.shape)
            call.edge = get_gradient_edge(output) if output.requires_grad else None
            call.origin = maker(output) or call
            if not output.is_inference():  # Such a tensor keeps no count of its changes.
                makers[output] = (call.origin, output._version)

    with ExitStack() as hooks:
        for name, module in network.named_modules():
            if not isinstance(module, torch.jit.ScriptModule):
                hooks.enter_context(module.register_forward_pre_hook(partial(enter, name)))
                hooks.enter_context(module.register_forward_hook(leave))
        yield calls


def uneven_weights(outputs: torch.Tensor) -> torch.Tensor:
    """For a mixture of the outputs whose gradient shows what they read. Their plain sum can be constant."""
    return torch.arange(1, outputs.numel() + 1).sin().view(outputs.shape).to(outputs)


def input_gradient(outputs: torch.Tensor, inputs: torch.Tensor) -> torch.Tensor:
    return torch.autograd.grad(outputs, inputs, uneven_weights(outputs), retain_graph=True)[0]


def relative_error(values: torch.Tensor, reference: torch.Tensor) -> float:
    """In the L2 norm."""
    return float((values - reference).double().norm() / reference.double().norm().clamp_min(1e-300))
