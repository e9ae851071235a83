"""Turn a user's own network and weights into a grader, refusing what would be audited wrongly."""

import tempfile
from contextlib import chdir
from pathlib import Path
from typing import Any

import timm
import torch
from torch import nn

from fundus_models.errors import InputError
from fundus_models.networks.checkpoints import headless, load_strictly, read_checkpoint, select_weights
from fundus_models.networks.folding import frozen_copy
from fundus_models.networks.foreign import build_factory, read_factory
from fundus_models.networks.graders import build_grader
from fundus_models.networks.pretrained import timm_arguments
from fundus_models.networks.tracing import relative_error
from fundus_models.specs import ICDR_GRADES, FactoryNetwork, Head, TimmNetwork


def from_timm(
    name: str, weights: Path, size: int, options: dict[str, Any], prefix: str | None = None
) -> tuple[TimmNetwork, nn.Module]:
    """The number of outputs is read from the weights."""
    timm_arguments(name, pretrained=False)
    checkpoint = read_checkpoint(weights)
    try:
        if getattr(timm.get_pretrained_cfg(name), "fixed_input_size", False):
            options = {"img_size": size} | options
        description = TimmNetwork(backbone=name, options=options)
        network: Any = build_grader(description, outputs=1)
    except (AssertionError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"timm cannot build {name} with the options {options}: {error}") from error
    tensors = select_weights(checkpoint, network.state_dict(), prefix)
    layers = network.pretrained_cfg["classifier"]
    layer = layers if isinstance(layers, str) else layers[0]
    if f"{layer}.weight" not in tensors:
        raise headless(layer)
    network = build_grader(description, outputs=len(tensors[f"{layer}.weight"]))
    load_strictly(network, tensors)
    return description, network.eval()


def from_factory(
    factory: str, weights: Path | None, prefix: str | None = None
) -> tuple[FactoryNetwork, nn.Module]:
    """Without `weights`, the factory itself must set them."""
    description = read_factory(factory)
    # As on a worker, which has the carried code and none of the files beside it.
    with tempfile.TemporaryDirectory() as nowhere, chdir(nowhere):
        network = build_factory(description)
        again = None if weights else build_factory(description)
    if weights:
        load_strictly(network, select_weights(read_checkpoint(weights), network.state_dict(), prefix))
    elif again and not all(map(torch.equal, network.parameters(), again.parameters())):
        raise InputError(f"{factory} gives random weights. Give the trained ones with --weights.")
    if not list(network.parameters()):
        raise InputError(f"{factory} gives a network with no parameters.")
    return description, network.float().cpu().eval()


@torch.enable_grad()
def describe_head(network: nn.Module, size: int, kind: str | None = None, **fields: Any) -> Head:
    """Run the network to see that it behaves as a grader must, and fill in what `fields` leaves out."""
    network = frozen_copy(network)
    inputs = torch.randn(2, 3, size, size, generator=torch.Generator().manual_seed(0))
    inputs[1] = inputs[1] / 2 + 1
    try:
        with torch.no_grad():
            outputs = network(inputs.clone())
        alone = network(inputs[:1].requires_grad_().clone())
    except Exception as error:  # the user's own code
        raise InputError(f"The network fails on RGB images of {size} px: {error}. Check --size.") from error
    if not isinstance(outputs, torch.Tensor) or outputs.ndim not in (1, 2) or len(outputs) != 2:
        given = (
            f"shape {tuple(outputs.shape)}" if isinstance(outputs, torch.Tensor) else type(outputs).__name__
        )
        raise InputError(
            f"For 2 images the network returns {given}, not one tensor of shape (2, outputs). "
            "Wrap it in a module that returns the logits alone."
        )
    if not outputs.isfinite().all():
        raise InputError("The network's outputs are not finite. The weights may be from a run that diverged.")
    outputs = outputs.reshape(2, -1)
    if relative_error(alone.detach().reshape(-1), outputs[0]) > 1e-2:
        raise InputError(
            "The network's output for an image is random, or depends on the other images in its batch. "
            "Make its dropout and batch norm follow `eval()`."
        )
    count, last_step = outputs.shape[1], _last_step(alone)
    if last_step == "SoftmaxBackward0" or (
        last_step == "SigmoidBackward0" and kind not in ("regression", "ordinal")
    ):
        raise InputError(
            "The network returns probabilities. Remove its final softmax or sigmoid: logits are needed."
        )
    classes = fields.pop("classes", None)
    kind = kind or ("softmax" if count > 1 else "binary" if classes and len(classes) == 2 else "regression")
    if not classes and kind == "multilabel":
        raise InputError("Name the labels of a multi-label head with --classes, the healthy one first.")
    wanted = count if kind == "softmax" else 2 if kind == "binary" else len(ICDR_GRADES)
    if not classes and not 2 <= wanted <= len(ICDR_GRADES):
        raise InputError(f"The network has {count} outputs. Say what they mean with --head and --classes.")
    usual = {2: ("no DR", "DR"), len(ICDR_GRADES): ICDR_GRADES}.get(
        wanted, [f"class {k}" for k in range(wanted)]
    )
    head = Head.model_validate({"kind": kind, "classes": classes or usual, **fields})
    if head.outputs != count:
        raise InputError(
            f"A {kind} head with {len(head.classes)} classes needs {head.outputs} outputs, but the network "
            f"has {count}. Check --head and --classes."
        )
    return head


def _last_step(outputs: torch.Tensor) -> str | None:
    """The last operation that did more than reshape."""
    node = outputs.grad_fn
    while node and any(word in node.name() for word in ("View", "queeze", "Select", "Slice", "Reshape")):
        node = node.next_functions[0][0]
    return node.name() if node else None
