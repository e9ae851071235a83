import json
from pathlib import Path
from typing import Any, Literal

from fundus_models.bundle import WEIGHTS_FILES
from fundus_models.errors import InputError
from fundus_models.imaging.geometry import Crop
from fundus_models.importing.options import TOLERANCE, ImportOptions
from fundus_models.specs import HeadKind


def import_model(
    *,
    out: Path,
    timm: str | None = None,
    torchvision: str | None = None,
    hf: str | None = None,
    onnx: Path | None = None,
    exported: Path | None = None,
    factory: str | None = None,
    weights: Path | None = None,
    weights_prefix: str | None = None,
    timm_options: str = "{}",
    torchvision_options: str = "{}",
    preprocess: str | None = None,
    size: str | None = None,
    mean: str | None = None,
    std: str | None = None,
    crop: Crop | None = None,
    layer: str | None = None,
    head: HeadKind | None = None,
    classes: str | None = None,
    healthy: str | None = None,
    class_order: str | None = None,
    positive_from: int | None = None,
    cut_points: str | None = None,
    output_key: str | None = None,
    output_scale: Literal["logits", "probabilities"] | None = None,
    predictions: Path | None = None,
    data: Path | None = None,
    tolerance: float = TOLERANCE,
) -> None:
    """Make a bundle of your own grader, for `explain --model`.

    Parameters
    ----------
    out
        The bundle's folder.
    timm
        The network's name in timm.
    torchvision
        The network's name in torchvision.
    hf
        The folder or hub name of a Hugging Face transformers classifier, with its image processor and labels.
    onnx
        An ONNX file.
    exported
        A file from torch.export.save.
    factory
        FILE.py:FUNCTION, which takes no arguments and returns the network. Its code goes into the bundle.
    weights
        A safetensors or PyTorch checkpoint, for --timm, --torchvision or --factory.
    weights_prefix
        Where the file holds several sets of weights, the start of the names to load, as in state_dict.ema.
    timm_options
        Arguments to timm.create_model, as JSON.
    torchvision_options
        Arguments to torchvision.models.get_model, as JSON.
    preprocess
        FILE.py:FUNCTION, from the whole photograph as uint8 RGB (h, w, 3) to the network's (3, H, W) input.
        Or the word timm, for that model's own data configuration.
    size
        Without --preprocess: the input's side in pixels, or H,W.
    mean
        R,G,B. The network sees (pixel / 255 - mean) / std. By default ImageNet's.
    std
        R,G,B. By default ImageNet's.
    crop
        The square around the retina, which is the default, or none to squeeze the whole photograph.
    layer
        The modules for Grad-CAM, separated by commas. By default each branch's last grid of features.
    head
        What the outputs mean. Two or five outputs are by default a softmax.
    classes
        Their names in the network's order, separated by commas.
    healthy
        The healthy class, if its name does not say so.
    class_order
        The classes from the healthy one to the most severe, if their names do not give that order.
    positive_from
        With two classes, the lowest positive grade: 1 for any DR, 2 for referable DR.
    cut_points
        Where a single output passes from one class to the next, separated by commas.
    output_key
        Which entry of a returned dict or tuple holds the grades.
    output_scale
        Whether the outputs are logits or probabilities, if the network does not show it.
    predictions
        A table of your own predictions, which the imported model must reproduce.
    data
        The folder of the photographs in that table. Its first one is also used to try --preprocess.
    tolerance
        The largest difference from those predictions that passes, as a share of how much they vary.
    """
    given = locals()
    options = ImportOptions(**{name: given[name] for name in ImportOptions.model_fields})
    formats = ("timm", "torchvision", "hf", "onnx", "exported", "factory")
    if len(chosen := [name for name in formats if given[name] is not None]) != 1:
        raise InputError(
            f"Give the network with exactly one of {', '.join(f'--{name}' for name in formats)}."
        )
    if (timm or torchvision) and not weights:
        raise InputError(f"--{chosen[0]} needs --weights, the checkpoint of your trained model.")
    if (hf or onnx or exported) and weights:
        raise InputError(f"The model of --{chosen[0]} has its own weights. Leave out --weights.")
    if preprocess == "timm" and not timm:
        raise InputError("--preprocess timm needs --timm. Give your own function as FILE.py:FUNCTION.")
    if predictions and not data:
        raise InputError("--predictions needs --data, the folder of the photographs in your table.")
    holds_weights = any((out / name).exists() for name in WEIGHTS_FILES)
    if out.is_file() or (holds_weights and not (out / "bundle.json").exists()):
        raise InputError(
            f"Writing a bundle to {out} would overwrite a file that is not one. Choose another --out."
        )
    arguments = _arguments("timm", timm_options) | _arguments("torchvision", torchvision_options)

    from fundus_audit.import_model.job import ModelFiles, write_bundle

    files = ModelFiles(chosen[0], str(given[chosen[0]]), weights, weights_prefix, arguments, preprocess)
    print(*write_bundle(files, options, predictions, data, tolerance, out), f"Model: {out}", sep="\n")


def _arguments(library: str, text: str) -> dict[str, Any]:
    try:
        return dict(json.loads(text))
    except (TypeError, ValueError) as error:
        raise InputError(f'--{library}-options must be JSON, such as {{"drop_rate": 0.1}}.') from error
