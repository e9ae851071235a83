import json
from pathlib import Path
from typing import Literal

from fundus_models.bundle import ModelBundle
from fundus_models.errors import InputError
from fundus_models.imaging.geometry import Crop
from fundus_models.imaging.preprocessing import Preprocessing
from fundus_models.specs import FactoryNetwork, GraderSpec


def import_model(
    *,
    size: int,
    out: Path,
    timm: str | None = None,
    factory: str | None = None,
    weights: Path | None = None,
    weights_prefix: str | None = None,
    timm_options: str = "{}",
    mean: str | None = None,
    std: str | None = None,
    crop: Crop = "retina",
    layer: str | None = None,
    head: Literal["softmax", "binary", "multilabel", "regression", "ordinal"] | None = None,
    classes: str | None = None,
    positive_from: int = 1,
    cut_points: str | None = None,
    predictions: Path | None = None,
    data: Path | None = None,
    tolerance: float = 0.05,
) -> None:
    """Make a bundle of your own grader, for `explain --model`.

    Parameters
    ----------
    size
        The side of the square image that the network takes, in pixels.
    out
        The bundle's folder.
    timm
        The network's name in timm.
    factory
        FILE.py:FUNCTION, which takes no arguments and returns the network. Its code goes into the bundle.
    weights
        A safetensors or PyTorch checkpoint.
    weights_prefix
        Load only the tensors whose names start with this, as in state_dict.model.
    timm_options
        Arguments to timm.create_model, as JSON.
    mean
        R,G,B. The network sees (pixel / 255 - mean) / std. By default ImageNet's.
    std
        R,G,B. By default ImageNet's.
    crop
        The square around the retina, or the whole photograph squeezed square.
    layer
        The module for Grad-CAM. By default the last grid of features.
    head
        What the outputs mean. By default softmax for several, and regression for one.
    classes
        Their names, separated by commas, with the healthy one first.
    positive_from
        With two classes, the lowest positive grade: 1 for any DR, 2 for referable DR.
    cut_points
        Where a single output passes from one class to the next, separated by commas.
    predictions
        A table of your own predictions, which the imported model must reproduce.
    data
        The folder of the photographs in that table.
    tolerance
        The largest mean difference from those predictions that passes.
    """
    if (timm is None) == (factory is None):
        raise InputError("Give either --timm NAME or --factory FILE.py:FUNCTION.")
    if timm and not weights:
        raise InputError("--timm needs --weights, the checkpoint of your trained model.")
    if (predictions is None) != (data is None):
        raise InputError("--predictions and --data go together: your table, and the photographs in it.")
    if out.is_file() or ((out / "weights.safetensors").exists() and not (out / "bundle.json").exists()):
        raise InputError(
            f"Writing a bundle to {out} would overwrite a file that is not one. Choose another --out."
        )
    scaling = {name: _colour(name, text) for name, text in {"mean": mean, "std": std}.items() if text}
    preprocessing = Preprocessing.model_validate({"size": size, "crop": crop, **scaling})
    try:
        options = dict(json.loads(timm_options))
    except (TypeError, ValueError) as error:
        raise InputError('--timm-options must be JSON, such as {"global_pool": "avg"}.') from error

    from fundus_audit.evaluate.own_predictions import check_predictions
    from fundus_models.attribution.explainer import find_cam_layer
    from fundus_models.grader import Grader
    from fundus_models.importing import describe_head, from_factory, from_timm

    description, network = (
        from_timm(timm, weights, size, options, weights_prefix)
        if timm and weights
        else from_factory(factory or "", weights, weights_prefix)
    )
    meaning = describe_head(
        network,
        size,
        head,
        classes=_items(classes),
        positive_from=positive_from,
        cut_points=_items(cut_points),
    )
    spec = GraderSpec(
        name=out.resolve().name,
        network=description,
        head=meaning,
        preprocessing=preprocessing,
        cam_layer=layer,
    )
    grader = Grader(spec, network)
    lines = [f"Head: {meaning.kind}, over {', '.join(meaning.classes)}."]
    if not head and meaning.kind == "regression":
        lines[0] += " If its one output is a logit, add --head binary."
    lines.append(f"Input: {size} px, crop {crop}, mean {preprocessing.mean}, std {preprocessing.std}.")
    try:
        cam = find_cam_layer(grader)
        lines.append(f"Grad-CAM layer: {cam.name}, {cam.side} x {cam.side} cells.")
    except InputError as error:
        if layer:
            raise
        lines.append(str(error))
    if isinstance(description, FactoryNetwork):
        lines.append(
            f"The bundle holds this code, and runs it when loaded: {', '.join(description.sources)}."
        )
    if predictions and data:
        lines.append(check_predictions(grader, predictions, data, tolerance))
    else:
        lines.append("Not checked against your own predictions: add --predictions and --data to do so.")
    _write(grader.bundle(), out)
    print(*lines, f"Model: {out}", sep="\n")


def _write(bundle: ModelBundle, out: Path) -> None:
    try:
        bundle.write(out)
    except OSError as error:
        raise InputError(f"Cannot write to {out}: {error.strerror}. Choose another --out.") from error


def _items(text: str | None) -> list[str] | None:
    return [item.strip() for item in text.strip("[]() ").split(",") if item.strip()] if text else None


def _colour(name: str, text: str) -> list[float]:
    try:
        values = [float(item) for item in _items(text) or ()]
    except ValueError:
        values = []
    if len(values) not in (1, 3):
        raise InputError(f"--{name} must be three numbers, as in 0.485,0.456,0.406, not {text!r}.")
    if not all(abs(value) <= 2 for value in values):
        raise InputError(f"--{name} is for pixels that run from 0 to 1. Divide {text} by 255.")
    return values * 3 if len(values) == 1 else values
