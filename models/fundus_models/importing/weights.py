"""Find a network's weights in a checkpoint, however they are nested or prefixed, and load them strictly."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping

import torch
from torch import nn

from fundus_models.errors import InputError
from fundus_models.importing.checkpoints import Tensors

# Tensors that training keeps beside a network, and that take no part in its predictions.
_OF_TRAINING = re.compile(
    r"criteri|loss|metric|n_averaged|(class|pos)_?weight|^(train|val|valid|test)_|kappa|auc|confusion",
    re.IGNORECASE,
)


def select_weights(groups: Mapping[str, Tensors], network: nn.Module, prefix: str | None = None) -> Tensors:
    """The tensors meant for `network`, by its own names. `prefix` limits them to those that start with it.

    Unknown tensors of the same state dict are kept, so that loading refuses them.
    """
    own = network.state_dict()
    if prefix is not None:
        prefix = prefix.rstrip(".") + "." if prefix else ""
        everything = {key: tensor for group in groups.values() for key, tensor in group.items()}
        groups = {"": {k.removeprefix(prefix): t for k, t in everything.items() if k.startswith(prefix)}}
    # The network may have been wrapped since it was trained, or have been wrapped only while it was.
    learned = [name for name, _ in network.named_parameters()]
    modules = [f"{name}." for name, _ in network.named_modules() if name]
    inners = ["", *(module for module in modules if all(name.startswith(module) for name in learned))]
    matches: dict[tuple[str, str, str], Tensors] = defaultdict(dict)
    for place, group in groups.items():
        for key, tensor in group.items():
            for start in (0, *(dot.end() for dot in re.finditer(r"\.", key))):
                for inner in inners:
                    if inner + key[start:] in own:
                        matches[place, key[:start], inner][inner + key[start:]] = tensor
    if not matches:
        names = [key for group in groups.values() for key in group]
        raise InputError(
            f"The weights are another network's. They begin {_few(names)}; this one needs {_few(own)}."
        )
    most = max(map(len, matches.values()))
    best, *rivals = sorted(match for match, tensors in matches.items() if len(tensors) == most)
    if not all(_same(matches[rival], matches[best]) for rival in rivals):
        prefixes = sorted({outer for _, outer, _ in (best, *rivals)})
        raise InputError(f"The file has several sets of weights: {_few(prefixes)}. Pick a --weights-prefix.")
    place, outer, inner = best
    copies = tuple(start for _, start, _ in (best, *rivals))
    others = [key for key in groups[place] if not key.startswith(copies)]
    beside = [key for key in others if not _OF_TRAINING.search(key.removeprefix(place))]
    if beside:
        raise InputError(
            f"Beside the network's weights, the file has {_few(beside)}. If these play a part in its "
            f"predictions, build the whole model with --factory. If not, give --weights-prefix {outer[:-1]}."
        )
    chosen = {inner + k.removeprefix(outer): t for k, t in groups[place].items() if k.startswith(outer)}
    wrappers_own = {name: tensor for name, tensor in own.items() if not name.startswith(inner)}
    return wrappers_own | {k: t for k, t in chosen.items() if k in own or not _OF_TRAINING.search(k)}


def _same(first: Tensors, second: Tensors) -> bool:
    return first.keys() == second.keys() and all(torch.equal(first[name], second[name]) for name in first)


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
