"""What decides an audit's numbers. Nothing here imports torch."""

from collections.abc import Iterable
from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt

from fundus_audit.engine.quality import QualitySettings
from fundus_models.attribution.methods import AttributionSettings
from fundus_models.errors import InputError
from fundus_models.specs import GraderSpec


class ScoringSettings(QualitySettings):
    predict: Literal["missing", "all"] = "missing"
    """Predict the regions that have no expert mask, or all of them, to compare the two sources."""
    score_size: Annotated[int, Field(ge=64, le=2048)] = 512
    """Maps and masks are compared in a square of this many pixels around the retina."""
    keep_maps: NonNegativeInt = 100
    """Keep pictures and pixel-level maps of this many photographs, and the sample's. Coarse maps all stay."""
    sample: PositiveInt = 50
    """Run the costly methods and the checks on this many photographs, drawn evenly from the grades."""
    checks: bool = True
    """Run the controls, the deletion and insertion curves, and the interventions."""
    dust: bool = True
    """Look for lens dust, and score it as a region."""


class AuditSettings(ScoringSettings, AttributionSettings):
    def suited_to(self, graders: Iterable[GraderSpec]) -> Self:
        """A BagNet's evidence is free, so it joins the default methods."""
        bagnet = any(spec.network.kind == "bagnet" for spec in graders)
        if "evidence" in self.methods and not bagnet:
            raise InputError("Only a BagNet has an evidence map. Take `evidence` out of --methods.")
        if (
            bagnet
            and self.methods == AttributionSettings().methods
            and "methods" not in self.model_fields_set
        ):
            return self.model_copy(update={"methods": ("evidence", *self.methods)})
        return self
