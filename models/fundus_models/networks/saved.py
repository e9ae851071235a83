"""Open a network that is kept in another library's file."""

import io
import json
import tempfile
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import fx, nn

from fundus_models.carried import describe_fault
from fundus_models.errors import InputError
from fundus_models.extras import import_extra
from fundus_models.networks.fixed_batch import FixedBatch
from fundus_models.networks.onnx_graphs import open_onnx
from fundus_models.specs import SavedNetwork


def open_saved(network: SavedNetwork, content: bytes, device: torch.device | str) -> nn.Module:
    try:
        match network.kind:
            case "transformers":
                module = _transformers(network.config, content)
            case "onnx":
                module = open_onnx(content, convert=not network.opaque)
            case "exported":
                module = _exported(content, device)
    except InputError:
        raise
    except Exception as error:  # each library fails in its own ways on a damaged file
        raise InputError(
            f"Cannot open the {network.kind} model, which is damaged or needs another version of its "
            f"library: {describe_fault(error)}."
        ) from error
    return module.to(device).eval()


def load_transformers(folder_or_name: str) -> nn.Module:
    """An image classifier whose every weight is in its file. No code of the model's own is run."""
    transformers = import_extra("transformers")
    transformers.logging.disable_progress_bar()
    model, loading = transformers.AutoModelForImageClassification.from_pretrained(
        folder_or_name, trust_remote_code=False, output_loading_info=True, dtype=torch.float32
    )
    if missing := sorted(loading["missing_keys"]):
        raise InputError(
            f"{folder_or_name} lacks {', '.join(missing[:3])}, so it cannot grade. Give the folder that "
            "`save_pretrained` wrote for the fine-tuned classifier."
        )
    return model


def _transformers(config: Mapping[str, Any], weights: bytes) -> nn.Module:
    """Through a folder, because transformers renames its layers between versions, and knows the old names."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(config), encoding="utf-8")
        Path(folder, "model.safetensors").write_bytes(weights)
        return load_transformers(folder)


def _exported(content: bytes, device: torch.device | str) -> nn.Module:
    from torch.export.passes import move_to_device_pass

    program = move_to_device_pass(torch.export.load(_without_pickles(content)), device)
    exported = program.module(check_guards=False)
    # A plain module over the same graph, since the exported one refuses `eval`.
    graph = exported.graph
    plain = fx.GraphModule(exported, graph)
    inputs = [node.meta["val"] for node in graph.nodes if node.op == "placeholder"]
    if len(inputs) != 1:
        raise InputError(
            f"The exported program takes {len(inputs)} inputs. Export one that takes the images."
        )
    for node in list(graph.nodes):
        # The program has no modules left, and Grad-CAM reads a module's output.
        if node.op == "call_function" and getattr(node.meta.get("val"), "ndim", 0) in (3, 4):
            plain.add_module(f"{node.name}_output", nn.Identity())
            with graph.inserting_after(node):
                tap = graph.call_module(f"{node.name}_output", (node,))
            node.replace_all_uses_with(tap, lambda user, tap=tap: user is not tap)
    plain.recompile()
    size = inputs[0].shape[0]
    return FixedBatch(plain, size if isinstance(size, int) else None)


def _without_pickles(content: bytes) -> io.BytesIO:
    """torch.export.load would unpickle an archive's example inputs and objects, and load compiled code."""
    cleaned = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as source, zipfile.ZipFile(cleaned, "w") as target:
        for name in source.namelist():
            place, stored = name.partition("/")[2].lower(), source.read(name)
            if place.startswith(("data/weights/", "data/constants/")):
                entries = json.loads(stored)["config"].values() if place.endswith("_config.json") else ()
                pickled = [e for e in entries if e["use_pickle"] or "_obj_" in e["path_name"]]
                if pickled or place.endswith(".pt"):
                    raise InputError(
                        "The exported program holds pickled objects, which could run code. Export a network "
                        "of plain tensors with PyTorch 2.9 or later, or give its checkpoint with --weights."
                    )
            if place.startswith(
                ("data/weights/", "data/constants/", "models/", ".data/", "archive_", "byteo")
            ):
                target.writestr(name, stored)
            elif place.startswith("data/sample_inputs/"):
                target.writestr(name, b"")
    cleaned.seek(0)
    return cleaned
