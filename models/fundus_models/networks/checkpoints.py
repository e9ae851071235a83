"""Load a user's checkpoint strictly, however it is nested or prefixed, and without running its code."""

import argparse
import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from pathlib import Path

import safetensors.torch
import torch
from torch import nn

from fundus_models.errors import InputError

Tensors = dict[str, torch.Tensor]


def read_checkpoint(path: Path) -> dict[str, Tensors]:
    """Each dictionary of tensors in the file, by its dotted place: "" at the top, or like "state_dict."."""
    if not path.is_file():
        raise InputError(f"No weights at {path}. Give a safetensors or PyTorch checkpoint file.")
    try:
        if path.suffix.lower() == ".safetensors":
            content = safetensors.torch.load_file(path)
        else:
            with torch.serialization.safe_globals([argparse.Namespace]):  # timm's trainer saves its flags
                content = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # an unpickler fails in many ways on a damaged file
        pickled = re.search(r"GLOBAL (\S+)", str(error))
        cause = (
            f"it holds a pickled {pickled[1]}, which could run code"
            if pickled
            else "it is damaged or not one"
        )
        raise InputError(
            f"Cannot load {path} as a file of weights: {cause}. Where you trained the model, save the "
            "weights alone with torch.save(model.state_dict(), FILE)."
        ) from error
    groups: dict[str, Tensors] = defaultdict(dict)
    waiting, seen = [("", content)], set()
    while waiting:
        place, value = waiting.pop()
        if isinstance(value, Mapping) and id(value) not in seen:
            seen.add(id(value))
            for key, inner in value.items():
                if isinstance(inner, torch.Tensor):
                    groups[place][place + str(key).replace("_orig_mod.", "")] = inner  # from torch.compile
                else:
                    waiting.append((f"{place}{key}.", inner))
    return groups


def select_weights(
    groups: Mapping[str, Tensors], names: Collection[str], prefix: str | None = None
) -> Tensors:
    """The tensors meant for a network whose own are called `names`, with their prefix removed.

    Other tensors of the same state dict are kept, so that loading refuses them, unless `prefix` is given.
    """
    everything = {key: tensor for group in groups.values() for key, tensor in group.items()}
    if prefix is not None:
        prefix = prefix.rstrip(".") + "." if prefix else ""
        return {
            key.removeprefix(prefix): tensor for key, tensor in everything.items() if key.startswith(prefix)
        }
    matches: dict[str, list[str]] = defaultdict(list)
    for key in everything:
        for start in (0, *(dot.end() for dot in re.finditer(r"\.", key))):
            if key[start:] in names:
                matches[key[:start]].append(key)
    if not matches:
        raise InputError(
            f"The weights are another network's. They begin {_few(everything)}; this one needs {_few(names)}."
        )
    most = max(map(len, matches.values()))
    best, *rivals = sorted(prefix for prefix, keys in matches.items() if len(keys) == most)
    if rivals:
        raise InputError(
            f"The file has several sets of weights: {_few([best, *rivals])}. Pick a --weights-prefix."
        )
    group = next(group for group in groups.values() if matches[best][0] in group)
    return {key.removeprefix(best): tensor for key, tensor in group.items()}


def load_strictly(network: nn.Module, weights: Tensors) -> None:
    own = network.state_dict()
    missing = [name for name in own if name not in weights and not name.endswith("num_batches_tracked")]
    last_layer = list(own)[-1].rpartition(".")[0] if own else ""
    if missing and all(name.rpartition(".")[0] == last_layer for name in missing) and len(missing) > 1:
        raise headless(last_layer)
    problems = {
        "The file lacks": missing,
        "The network has no place for": [name for name in weights if name not in own],
        "The shapes differ for": [
            f"{name} (file {tuple(weights[name].shape)}, network {tuple(own[name].shape)})"
            for name in own
            if name in weights and weights[name].shape != own[name].shape
        ],
    }
    if found := [f"{problem} {_few(names)}." for problem, names in problems.items() if names]:
        raise InputError(f"The weights do not fit the network. {' '.join(found)} Build it as it was trained.")
    network.load_state_dict(own | weights)


def headless(layer: str) -> InputError:
    return InputError(
        f"The weights have no classification head ({layer}), so they cannot grade. Give the checkpoint of "
        "the fine-tuned model. If its head is your own design, build it with --factory."
    )


def _few(names: Collection[str]) -> str:
    return ", ".join(list(names)[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
