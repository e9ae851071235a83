"""What a user says of their network, to `import-model` or to the Python API. Nothing here imports torch."""

import re
from typing import Annotated, Literal

from pydantic import BeforeValidator, PositiveInt, ValidationInfo, field_validator

from fundus_models.imaging.geometry import Crop
from fundus_models.imaging.preprocessing import Side
from fundus_models.settings import Settings
from fundus_models.specs import HeadKind

TOLERANCE = 0.05  # of the standard deviation of a user's own predictions


def _listed(value: object) -> object:
    """From text with commas, an array or a single number."""
    if isinstance(value, str):
        return [item.strip() for item in value.strip("[]() ").split(",") if item.strip()] or None
    value = value.tolist() if hasattr(value, "tolist") else value
    return [value] if isinstance(value, int | float) else value


def _as_text(value: object) -> object:
    return str(value) if isinstance(value, int) else value


Name = Annotated[str, BeforeValidator(_as_text)]
Names = Annotated[tuple[Name, ...] | None, BeforeValidator(_listed)]
Numbers = Annotated[tuple[float, ...] | None, BeforeValidator(_listed)]


class ImportOptions(Settings):
    """`import-model`'s help describes each."""

    size: tuple[Side, Side] | None = None
    mean: Numbers = None
    std: Numbers = None
    crop: Crop | None = None
    layer: str | None = None
    head: HeadKind | None = None
    classes: Names = None
    healthy: Name | None = None
    class_order: Names = None
    positive_from: PositiveInt | None = None
    cut_points: Numbers = None
    output_key: Name | None = None
    output_scale: Literal["logits", "probabilities"] | None = None

    @field_validator("size", mode="before")
    @classmethod
    def _height_and_width(cls, size: object) -> object:
        sides = _listed(re.sub("[xX]", ",", size) if isinstance(size, str) else size)
        return [*sides, *sides] if isinstance(sides, list | tuple) and len(sides) == 1 else sides

    @field_validator("mean", "std")
    @classmethod
    def _for_each_colour(cls, values: tuple[float, ...] | None, info: ValidationInfo) -> object:
        if values is None:
            return None
        if len(values) not in (1, 3):
            raise ValueError("give three numbers, as in 0.485,0.456,0.406")
        if not all(abs(value) <= 2 for value in values):
            raise ValueError(f"--{info.field_name} is for pixels that run from 0 to 1. Divide it by 255")
        return values * 3 if len(values) == 1 else values
