"""Settle how a photograph becomes the network's input."""

import hashlib
import json
from typing import Any

import cv2
import numpy as np
import timm
from timm.data import resolve_data_config

from fundus_models.errors import InputError, UnusablePhotograph
from fundus_models.imaging.own_preprocessing import (
    LibraryPreprocess,
    OwnPreprocessing,
    PreprocessSource,
    run_preprocess,
)
from fundus_models.imaging.photograph import EXAMPLE_PHOTOGRAPH, Photograph, PhotographFile
from fundus_models.imaging.preprocessing import OblongPreprocessing, Preprocessing
from fundus_models.importing.options import ImportOptions
from fundus_models.networks.pretrained import timm_arguments

_RUNS = 6  # A flip that is left on at one chance in two then goes unseen once in 32 imports.


def built_in_preprocessing(options: ImportOptions) -> Preprocessing:
    if options.size is None:
        raise InputError(
            "Say how the network's input is made. Give your own function with --preprocess, or the --size in "
            "pixels of the images that it was trained on."
        )
    fields = options.model_dump(include={"mean", "std", "crop"}, exclude_none=True)
    height, width = options.size
    if height == width:
        return Preprocessing(size=height, **fields)
    return OblongPreprocessing(size=max(height, width), height=height, width=width, **fields)


def timm_preprocess(name: str, options: ImportOptions) -> LibraryPreprocess:
    """The model's own data configuration. As in timm's scripts, a size, mean or std overrides it."""
    timm_arguments(name, pretrained=False)
    if not (pretrained := timm.get_pretrained_cfg(name)):
        raise InputError(f"timm has no data configuration for {name}. Give --preprocess FILE.py:FUNCTION.")
    given: dict[str, Any] = options.model_dump(include={"mean", "std"}, exclude_none=True)
    if options.size:
        given["input_size"] = (3, *options.size)
    config = resolve_data_config(given, pretrained_cfg=pretrained.to_dict())
    return LibraryPreprocess(kind="timm", config=json.loads(json.dumps(config)))


def own_preprocessing(
    source: PreprocessSource, options: ImportOptions, example: str | None
) -> OwnPreprocessing:
    """Try the function on the photograph `example`, by default a healthy eye."""
    unused = {"crop"} if source.kind == "timm" else {"crop", "mean", "std"}
    if given := sorted(options.model_dump(include=unused, exclude_none=True)):
        raise InputError(f"The whole input comes from {source.title}. Leave out --{given[0]}.")
    photograph = PhotographFile(example or EXAMPLE_PHOTOGRAPH).full_size
    try:
        frame, *again = (run_preprocess(source, photograph.pixels.copy()) for _ in range(_RUNS))
        extremes = run_preprocess(source, _with_black_and_white(photograph))
    except UnusablePhotograph as error:
        other = "" if example else " If it works only on your own photographs, give their folder with --data."
        raise InputError(
            f"On an example photograph, {error}. It must take a uint8 RGB array (height, width, 3), which "
            f"`PIL.Image.fromarray` turns into a PIL image, and return the network's (3, H, W) input.{other}"
        ) from error
    if not all(np.array_equal(frame, each) for each in again):
        raise InputError(
            f"{source.title} gives one photograph different inputs from one call to the next. Give the "
            "preprocessing that you evaluate with, without random augmentation."
        )
    if options.size and options.size != frame.shape[:2]:
        raise InputError(f"{source.title} gives an input of size {frame.shape[:2]}. Leave out --size.")
    return OwnPreprocessing(
        source=source,
        shape=frame.shape[:2],
        black=extremes.min(axis=(0, 1)).tolist(),
        white=extremes.max(axis=(0, 1)).tolist(),
        example_size=photograph.source_size,
        example_digest=hashlib.sha256(frame.tobytes()).hexdigest()[:16],
    )


def _with_black_and_white(photograph: Photograph) -> np.ndarray:
    pixels, (x, y, radius, _) = photograph.pixels.copy(), photograph.circle
    for side, level in ((-1, 0), (1, 255)):
        cv2.circle(pixels, (round(x + side * radius / 8), round(y)), round(radius / 9), (level,) * 3, -1)
    return pixels
