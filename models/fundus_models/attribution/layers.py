"""Find the layer that class activation maps read."""

from collections import Counter
from dataclasses import dataclass
from difflib import get_close_matches
from graphlib import TopologicalSorter
from math import isqrt

import torch
from torch import nn
from torch.autograd.graph import Node

from fundus_models.errors import InputError
from fundus_models.networks.tracing import Call, input_gradient, recording

MOST_PREFIX_TOKENS = 16
WITHOUT_GRADIENTS = "Choose from occlusion, lime and rise, which need no gradient."


@dataclass(frozen=True)
class CamLayer:
    """A submodule whose output is a grid of `side` x `side` cells."""

    name: str
    side: int
    channels_first: bool

    def grid(self, features: torch.Tensor) -> torch.Tensor:
        """The layer's output as (n, channels, side, side), without class and register tokens."""
        if self.channels_first:
            return features
        cells = features.flatten(1, -2)[:, -(self.side**2) :]
        return cells.unflatten(1, (self.side, self.side)).permute(0, 3, 1, 2)


class TracedNetwork:
    """What one differentiable pass of `probe` through a frozen network shows."""

    def __init__(self, network: nn.Module, probe: torch.Tensor) -> None:
        self._network = network
        inputs = probe.clone().requires_grad_().clone()
        self._start = inputs.grad_fn
        try:
            with recording(network) as calls:
                self.outputs = network(inputs)
        except RuntimeError as error:
            raise InputError(
                f"The network fails on an input of shape {tuple(probe.shape)}: {error}"
            ) from error
        uses = Counter(call.name for call in calls)
        self._calls = {call.name: call for call in calls if uses[call.name] == 1 and call.edge}
        self._sides = {
            call.shape[2] for call in calls if len(call.shape) == 4 and call.shape[2] == call.shape[3]
        }
        self._bottlenecks = _bottlenecks(getattr(self.outputs, "grad_fn", None))

    @property
    def differentiable(self) -> bool:
        return self._start in self._bottlenecks

    def cam_layer(self, name: str | None) -> CamLayer:
        """The named layer if it is usable. By default, the last grid that the whole signal passes through."""
        if name is None:
            if default := self._default_layer():
                return default
            raise InputError(
                "Found no layer for Grad-CAM: no grid of features carries the whole signal. Name one with "
                "`import-model --layer`, or choose other methods."
            )
        names = [name for name, _ in self._network.named_modules()]
        if name not in names:
            problem = f"does not exist (close names: {', '.join(get_close_matches(name, names)) or 'none'})"
        elif name not in self._calls:
            problem = "does not return one differentiable tensor exactly once in a pass"
        elif not (layer := self._layout(self._calls[name])):
            problem = f"gives shape {self._calls[name].shape[1:]}, which is not a grid of features"
        elif not self._gets_gradient(layer):
            problem = "gets no gradient on its grid, so every map would be blank"
        else:
            return layer
        remedy = f"Use {default.name!r}." if (default := self._default_layer()) else "Choose other methods."
        raise InputError(f"The CAM layer {name!r} {problem}. {remedy}")

    def _default_layer(self) -> CamLayer | None:
        calls = [call for call in self._calls.values() if call.edge and call.edge.node in self._bottlenecks]
        for call in reversed(calls):
            if (layer := self._layout(call)) and self._gets_gradient(layer):
                return layer
        return None

    def _layout(self, call: Call) -> CamLayer | None:
        match call.shape:
            case (_, first, second, third) if second == third > 1:
                last = first == second and getattr(self._network, "output_fmt", None) == "NHWC"
                return CamLayer(call.name, second, channels_first=not last)
            case (_, height, width, _) if height == width > 1:
                return CamLayer(call.name, height, channels_first=False)
            case (_, tokens, _):
                # The count alone is ambiguous: 9 tokens may be 3 x 3, or 2 x 2 after 5 prefix tokens.
                sides = self._sides or {isqrt(tokens)}
                fitting = [side for side in sides if side > 1 and 0 <= tokens - side**2 <= MOST_PREFIX_TOKENS]
                return CamLayer(call.name, max(fitting), channels_first=False) if fitting else None
        return None

    def _gets_gradient(self, layer: CamLayer) -> bool:
        edge = self._calls[layer.name].edge
        try:
            return bool(edge and layer.grid(input_gradient(self.outputs, edge)).any())
        except RuntimeError:  # the outputs do not depend on it at all
            return False


def _bottlenecks(end: Node | None) -> set[Node]:
    """The operations that lie on every path from the input to `end`."""
    sources: dict[Node, list[Node]] = {}
    waiting = [end] if end else []
    while waiting:
        if (node := waiting.pop()) not in sources:
            sources[node] = [source for source, _ in node.next_functions if source]
            waiting += sources[node]
    found, frontier = set(), set()
    for node in reversed(list(TopologicalSorter(sources).static_order())):
        frontier.discard(node)
        if not frontier:
            found.add(node)
        frontier.update(sources[node])
    return found
