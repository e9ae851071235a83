"""Read the tensors of a training checkpoint, whatever else it holds, and run none of its code."""

import pickle
import zipfile
from collections import OrderedDict, defaultdict
from collections.abc import Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Self

import safetensors.torch
import torch

from fundus_models.errors import InputError

Tensors = dict[str, torch.Tensor]

_TENSOR_BUILDERS = ("_rebuild_tensor", "_rebuild_tensor_v2", "_rebuild_parameter")
_NEVER_IN_A_CHECKPOINT = (
    "posix.system",
    "nt.system",
    "os.system",
    "subprocess",
    "builtins.eval",
    "builtins.exec",
    "builtins.open",
)
_REMEDY = "Where you trained the model, save the weights alone with torch.save(model.state_dict(), FILE)."


def read_checkpoint(path: Path) -> dict[str, Tensors]:
    """Each dictionary of tensors in the file, by its dotted place: "" at the top, or like "state_dict."."""
    groups: dict[str, Tensors] = defaultdict(dict)
    waiting, seen, modules = [("", _load(path))], set(), []
    while waiting:
        place, value = waiting.pop()
        if isinstance(value, _StandIn) and value.is_module:
            modules.append(value.name)
        if isinstance(value, list | tuple):  # as from torch.save((weights, epoch), FILE)
            waiting += [
                (f"{place}{k}.", inner) for k, inner in enumerate(value) if isinstance(inner, Mapping)
            ]
        elif isinstance(value, Mapping) and id(value) not in seen:
            seen.add(id(value))
            for key, inner in value.items():
                if isinstance(inner, torch.Tensor):
                    groups[place][place + str(key).replace("_orig_mod.", "")] = inner  # from torch.compile
                else:
                    waiting.append((f"{place}{key}.", inner))
    if modules and not any(key.endswith("weight") for group in groups.values() for key in group):
        raise InputError(f"{path} holds a whole pickled {modules[0]}, which could run code. {_REMEDY}")
    return groups


def is_exported_program(path: Path) -> bool:
    """Whether torch.export.save wrote the file. TorchScript, the other kind of program, is refused."""
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        names = {name.partition("/")[2] for name in archive.namelist()}
    if "constants.pkl" in names:
        raise InputError(
            f"{path} is TorchScript, which PyTorch has withdrawn. Give the network's `state_dict()` with "
            "--weights, or export it for --exported or --onnx."
        )
    return "archive_format" in names


def _load(path: Path) -> object:
    if not path.is_file():
        raise InputError(f"No weights at {path}. Give a safetensors or PyTorch checkpoint file.")
    try:
        if path.suffix.lower() == ".safetensors":
            return safetensors.torch.load_file(path)
        if is_exported_program(path):
            raise InputError(f"{path} is a torch.export program, with its network. Give it with --exported.")
        if path.suffix.lower() in (".onnx", ".h5", ".hdf5", ".keras"):
            raise InputError(f"{path} is not PyTorch's. Give it with --onnx, after converting a Keras model.")
        # PyTorch's weights-only reader stops at the first object that it does not know. Ours passes it by.
        reader = SimpleNamespace(__name__=__name__, Unpickler=_Unpickler, load=_unpickle)
        return torch.load(path, map_location="cpu", pickle_module=reader, weights_only=False)
    except InputError:
        raise
    except Exception as error:  # an unpickler fails in many ways on a damaged file
        raise InputError(
            f"Cannot load {path} as a file of weights: it is damaged or not one. {_REMEDY}"
        ) from error


class _StandIn(dict):
    """Takes the place of any pickled class or function. It keeps a dictionary's items, and does nothing."""

    name, is_module = "", False

    def __new__(cls, *arguments: object, **keywords: object) -> Self:
        return super().__new__(cls)

    def __init__(self, *arguments: object, **keywords: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        self.is_module = isinstance(state, dict) and "_modules" in state

    def __call__(self, *arguments: object) -> Self:
        return self

    __hash__ = object.__hash__  # type: ignore[assignment]
    append = extend = add = __init__


class _Unpickler(pickle.Unpickler):
    """Imports nothing that the file names. All that it can call are the few things listed here."""

    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("__builtin__", "builtins")
        if module in _NEVER_IN_A_CHECKPOINT or f"{module}.{name}" in _NEVER_IN_A_CHECKPOINT:
            raise InputError(f"The weights hold a pickled call of {module}.{name}. Do not trust their file.")
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        if module == "torch._utils" and name in _TENSOR_BUILDERS:
            # A new function each time, because a pickle can set the attributes of what it is given.
            return lambda *arguments: getattr(torch._utils, name)(*arguments)
        return type("StandIn", (_StandIn,), {"name": f"{module}.{name}"})


def _unpickle(file: Any, **options: Any) -> object:
    return _Unpickler(file, **options).load()
