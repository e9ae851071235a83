"""A grader's own preprocessing, run as its owner runs it: on the whole photograph at its full size."""

import json
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal

import cv2
import numpy as np
from PIL import Image
from pydantic import Field, JsonValue, PositiveInt

from fundus_models.carried import CarriedFunction, describe_fault
from fundus_models.errors import InputError, UnusablePhotograph
from fundus_models.extras import import_extra
from fundus_models.imaging.photograph import EXAMPLE_PHOTOGRAPH, PhotographFile
from fundus_models.settings import Settings

Preprocess = Callable[[np.ndarray], Any]

# A user's function may share state between calls, as an OpenCV CLAHE object does, so threads take turns.
_USERS_CODE = threading.RLock()


class CarriedPreprocess(CarriedFunction):
    kind: Literal["function"] = "function"

    def __call__(self, pixels: np.ndarray) -> Any:
        with _USERS_CODE:
            return self.load()(pixels)


class LivePreprocess(Settings):
    """A function given to the Python API, which never leaves that process."""

    kind: Literal["live"] = "live"
    title: str
    function: Preprocess = Field(exclude=True)

    def __call__(self, pixels: np.ndarray) -> Any:
        with _USERS_CODE:
            return self.function(pixels)

    def __deepcopy__(self, memo: object = None) -> "LivePreprocess":
        return self


class LibraryPreprocess(Settings):
    """The evaluation transform of timm's data configuration, or a Hugging Face image processor."""

    kind: Literal["timm", "transformers"]
    config: dict[str, JsonValue]

    @property
    def title(self) -> str:
        return "timm's data configuration" if self.kind == "timm" else "its Hugging Face image processor"

    def __call__(self, pixels: np.ndarray) -> Any:
        with _USERS_CODE:  # transformers' lazy imports are not safe in threads
            transform = _library_transform(self.kind, json.dumps(self.config))
        return transform(Image.fromarray(pixels))


PreprocessSource = CarriedPreprocess | LivePreprocess | LibraryPreprocess


class OwnPreprocessing(Settings):
    """Its frames are float32 (h, w, channels), already on the network's scale.

    All but `source` was measured on one example photograph. Another's frame may have another shape.
    """

    source: Annotated[PreprocessSource, Field(discriminator="kind")]
    shape: tuple[PositiveInt, PositiveInt]
    black: tuple[float, ...]
    white: tuple[float, ...]
    """Each channel's lowest and highest value, with a black and a white patch on the example."""
    example_size: tuple[PositiveInt, PositiveInt]
    example_digest: str
    """Of the example's frame, which tells apart two functions of one name."""

    @property
    def size(self) -> int:
        return max(self.shape)

    def frame(self, pixels: np.ndarray) -> np.ndarray:
        return run_preprocess(self.source, pixels)

    def example_frame(self) -> np.ndarray:
        """That of a real, healthy eye. If the function takes only its owner's photographs, a plain resize."""
        pixels = PhotographFile(EXAMPLE_PHOTOGRAPH).full_size.pixels
        with suppress(UnusablePhotograph):
            return self.frame(cv2.resize(pixels, self.example_size))
        shares = cv2.resize(pixels, self.shape[::-1])[..., : len(self.black)] / 255
        return (self.black + shares * np.subtract(self.white, self.black)).astype(np.float32)


def run_preprocess(source: PreprocessSource, pixels: np.ndarray) -> np.ndarray:
    """The frame of uint8 RGB (h, w, 3) `pixels`, which the function may overwrite."""
    try:
        result = source(pixels)
    except InputError:
        raise
    except (Exception, SystemExit) as error:  # the user's own code
        raise UnusablePhotograph(f"{source.title} failed with {describe_fault(error)}") from error
    values = result.detach().cpu().float().numpy() if hasattr(result, "detach") else result
    if not isinstance(values, np.ndarray):
        raise UnusablePhotograph(f"{source.title} gives {type(result).__name__}, not an array or a tensor")
    if values.ndim == 4 and len(values) == 1:
        values = values[0]
    if values.ndim == 3 and len(values) in (1, 3):
        values = values.transpose(1, 2, 0)
    if values.ndim != 3 or values.shape[2] not in (1, 3) or min(values.shape[:2]) < 8:
        raise UnusablePhotograph(f"{source.title} gives shape {tuple(result.shape)}, not (3, height, width)")
    frame = np.array(values, np.float32, order="C")  # a copy, in case the function uses its array again
    if not np.isfinite(frame).all():
        raise UnusablePhotograph(f"{source.title} gives values that are not finite")
    return frame


@cache
def _library_transform(kind: str, config: str) -> Callable[[Image.Image], Any]:
    if kind == "timm":
        from timm.data import create_transform

        fields = {k: tuple(v) if isinstance(v, list) else v for k, v in json.loads(config).items()}
        return create_transform(**fields)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "preprocessor_config.json").write_text(config, encoding="utf-8")
        processor = import_extra("transformers").AutoImageProcessor.from_pretrained(
            folder, trust_remote_code=False
        )
    return lambda picture: processor(picture, return_tensors="pt")["pixel_values"]
