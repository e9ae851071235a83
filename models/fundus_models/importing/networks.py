"""Build a user's network, with its trained weights, from each format that it may come in."""

import json
import tempfile
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from difflib import get_close_matches
from pathlib import Path
from typing import Any, NamedTuple

import timm
import torch
import torchvision
from torch import nn

from fundus_models.carried import describe_fault
from fundus_models.errors import InputError
from fundus_models.extras import import_extra
from fundus_models.importing.checkpoints import is_exported_program, read_checkpoint
from fundus_models.importing.weights import headless, load_strictly, select_weights
from fundus_models.networks.adapter import named_tensors
from fundus_models.networks.graders import build_factory, build_grader
from fundus_models.networks.pretrained import timm_arguments
from fundus_models.networks.saved import open_saved
from fundus_models.specs import FactoryNetwork, GraderNetwork, SavedNetwork, TimmNetwork, TorchvisionNetwork

_AUXILIARY_HEADS = {"inception_v3": ("AuxLogits.",), "googlenet": ("aux1.", "aux2.")}


class UsersNetwork(NamedTuple):
    description: GraderNetwork | SavedNetwork
    module: nn.Module
    file: bytes | None = None
    """That of a `SavedNetwork`."""


@contextmanager
def as_on_a_worker() -> Iterator[None]:
    """It has a user's carried code, and none of the files beside it."""
    with tempfile.TemporaryDirectory() as nowhere, chdir(nowhere):
        yield


def from_timm(
    name: str, weights: Path, shape: tuple[int, int], options: dict[str, Any], prefix: str | None = None
) -> UsersNetwork:
    """The number of outputs is read from the weights."""
    timm_arguments(name, pretrained=False)
    checkpoint = read_checkpoint(weights)
    with _building(name, options):
        if getattr(timm.get_pretrained_cfg(name), "fixed_input_size", False):
            options = {"img_size": shape[0] if shape[0] == shape[1] else list(shape)} | options
        description = TimmNetwork(backbone=name, options=options)
        network: Any = build_grader(description, outputs=1)
    layers = network.pretrained_cfg["classifier"]
    classifier = layers if isinstance(layers, str) else layers[0]
    return _with_weights(description, select_weights(checkpoint, network, prefix), classifier)


def from_torchvision(
    name: str, weights: Path, shape: tuple[int, int], options: dict[str, Any], prefix: str | None = None
) -> UsersNetwork:
    if name not in (known := torchvision.models.list_models(torchvision.models)):
        close = ", ".join(get_close_matches(name, known)) or "none"
        raise InputError(f"torchvision has no classifier {name!r}. Close names: {close}.")
    if name in _AUXILIARY_HEADS:
        if "transform_input" not in options:
            raise InputError(
                f"torchvision's {name} rescales its input if it started from pretrained weights, and a "
                "checkpoint does not say. Give --torchvision-options "
                """'{"transform_input": true}', or false."""
            )
        options = options | {"aux_logits": False, "init_weights": False}
    if name.startswith("vit_"):
        options = {"image_size": shape[0]} | options
    description, checkpoint = TorchvisionNetwork(backbone=name, options=options), read_checkpoint(weights)
    with _building(name, options):
        network = build_grader(description, outputs=1)
    tensors = select_weights(checkpoint, network, prefix)
    tensors = {k: t for k, t in tensors.items() if not k.startswith(_AUXILIARY_HEADS.get(name, ()))}
    return _with_weights(description, tensors, list(network.state_dict())[-1].rpartition(".")[0])


def from_factory(factory: str, weights: Path | None, prefix: str | None = None) -> UsersNetwork:
    """Without `weights`, the factory itself must set them."""
    description = FactoryNetwork.read(factory)
    with as_on_a_worker():
        network = build_factory(description)
        again = None if weights else build_factory(description)
    if weights:
        load_strictly(network, select_weights(read_checkpoint(weights), network, prefix))
    elif again is not None and not all(map(torch.equal, network.parameters(), again.parameters())):
        raise InputError(f"{factory} gives random weights. Give the trained ones with --weights.")
    return UsersNetwork(description, network)


def from_exported(path: Path) -> UsersNetwork:
    if not path.is_file() or not is_exported_program(path):
        raise InputError(f"{path} is not a file from torch.export.save. Check the path.")
    return opened(SavedNetwork(kind="exported"), path.read_bytes())


def from_onnx(path: Path, probe: torch.Tensor) -> UsersNetwork:
    """Converted to PyTorch if that gives ONNX Runtime's outputs for the inputs `probe`."""
    onnx = import_extra("onnx")
    try:
        content = onnx.load(path).SerializeToString()  # with any weights that lie in files beside it
    except Exception as error:  # protobuf and onnx each have their own kinds
        raise InputError(
            f"Cannot read {path} as an ONNX model of under 2 GB: {describe_fault(error)}."
        ) from error
    runtime = opened(SavedNetwork(kind="onnx", opaque="not tried"), content)
    try:
        converted = opened(SavedNetwork(kind="onnx"), content)
        with torch.no_grad():
            ours, theirs = (named_tensors(each.module(probe.clone())) for each in (converted, runtime))
        if all(torch.allclose(ours[name], theirs[name], rtol=1e-4, atol=5e-5) for name in theirs):
            return converted
        reason = "the converted network gives other outputs"
    except Exception as error:  # The converter fails in many ways on an operator that it lacks.
        reason = describe_fault(error.__cause__ or error).splitlines()[0][:200]
    return runtime._replace(description=SavedNetwork(kind="onnx", opaque=reason))


def opened(description: SavedNetwork, content: bytes) -> UsersNetwork:
    """As a worker will open it."""
    return UsersNetwork(description, open_saved(description, content, "cpu"), content)


@contextmanager
def _building(name: str, options: dict[str, Any]) -> Iterator[None]:
    try:
        yield
    except (AssertionError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"Cannot build {name} with the options {json.dumps(options)}: {error}") from error


def _with_weights(
    description: GraderNetwork, tensors: dict[str, torch.Tensor], classifier: str
) -> UsersNetwork:
    if f"{classifier}.weight" not in tensors:
        raise headless(classifier)
    network = build_grader(description, outputs=len(tensors[f"{classifier}.weight"]))
    load_strictly(network, tensors)
    return UsersNetwork(description, network)
