"""Call any network in one way: a batch of inputs in, and one differentiable tensor of outputs out."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext, suppress
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from fundus_models.networks.autograd_graph import upstream


class Adapter(nn.Module):
    """Gives the float32 (n, outputs) that `network` returns under `key`. It may overwrite its inputs."""

    def __init__(self, network: nn.Module, key: str | None = None) -> None:
        super().__init__()
        self.network, self.key = network, key
        self.contiguous = True
        self.restores_gradients = self.ignores_detach = False
        self.without_gradients: str | None = None
        """Why none reaches the input."""

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        restoring = self.restores_gradients and torch.is_grad_enabled()
        with _KeepGradients(self.ignores_detach) if restoring else nullcontext():
            returned = self.network(inputs.contiguous() if self.contiguous else inputs)
        outputs = returned if self.key is None else named_tensors(returned)[self.key]
        return outputs.float().reshape(len(inputs), -1)

    @torch.enable_grad()
    def adapt(self, probe: torch.Tensor) -> "Adapter":
        """Learn from `probe`, two inputs stored channels-last, what the frozen network needs."""
        with suppress(RuntimeError), torch.no_grad():  # as from `view`, which needs the usual memory layout
            self.network(probe.clone())
            self.contiguous = False
        for ignores_detach in (False, True):
            inputs, keeping = probe[:1].clone().requires_grad_().clone(), _KeepGradients(ignores_detach)
            start = inputs.grad_fn
            try:
                with keeping:
                    outputs = self(inputs)
            except RuntimeError as error:
                self.without_gradients = f"it fails when asked for gradients ({error})"
                return self
            if start in upstream(outputs.grad_fn):
                self.restores_gradients, self.ignores_detach = keeping.was_needed, ignores_detach
                return self
        self.without_gradients = "no gradient reaches its input"
        return self


def named_tensors(returned: object, name: str = "") -> dict[str, torch.Tensor]:
    """Every tensor in nested dicts and tuples, by a dotted name such as `logits` or `1.grade`."""
    if isinstance(returned, torch.Tensor):
        return {name: returned}
    if hasattr(returned, "_asdict"):
        returned = returned._asdict()
    if isinstance(returned, list | tuple):
        returned = dict(enumerate(returned))
    found: dict[str, torch.Tensor] = {}
    for key, inner in returned.items() if isinstance(returned, Mapping) else ():
        found |= named_tensors(inner, f"{name}.{key}".lstrip("."))
    return found


class _KeepGradients(TorchFunctionMode):
    """Undoes `no_grad` and `inference_mode` within a network, with which a frozen backbone is often run."""

    def __init__(self, ignores_detach: bool) -> None:
        super().__init__()
        self.ignores_detach, self.was_needed = ignores_detach, False

    def __torch_function__(
        self, func: Callable, types: Sequence, args: Sequence = (), kwargs: Mapping | None = None
    ) -> Any:
        if not any(each.requires_grad for each in named_tensors([args, kwargs]).values()):
            if not torch.is_inference_mode_enabled():
                return func(*args, **kwargs or {})
        elif func in (torch.Tensor.detach, torch.detach) and self.ignores_detach:
            self.was_needed = True
            return args[0]
        elif torch.is_grad_enabled():
            return func(*args, **kwargs or {})
        self.was_needed = True
        with torch.inference_mode(False), torch.enable_grad():
            return func(*args, **kwargs or {})
