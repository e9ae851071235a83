"""The settings that change an audit's numbers. Nothing here imports torch."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from fundus_models.attribution.settings import AttributionSettings


class AuditSettings(AttributionSettings):
    predict: Literal["missing", "all"] = "missing"
    """Predict the regions that have no expert mask, or all of them, to compare the two sources."""
    score_size: Annotated[int, Field(ge=64, le=2048)] = 512
    """Maps and masks are compared in a square of this many pixels around the retina."""
    keep_maps: NonNegativeInt = 100
    """Keep pictures and pixel-level maps of this many photographs, for the report. Coarse maps are all kept."""
    sample: PositiveInt = 50
    """Run the costly methods on this many photographs, drawn evenly from the grades."""
