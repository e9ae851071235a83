"""What decides an audit's numbers. Nothing here imports torch."""

from collections.abc import Iterable
from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, field_validator, model_validator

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
    """Run the shortcut tests, the heatmaps' controls, and the deletion and insertion curves."""
    dust: bool = True
    """Look for lens dust, and score it as a region."""
    by: tuple[str, ...] = ()
    """Give the results for each group of this column of the labels, such as site or age. May be repeated."""

    @field_validator("by", mode="before")
    @classmethod
    def _one_or_several(cls, columns: object) -> object:
        return (columns,) if isinstance(columns, str) else columns


class AuditSettings(ScoringSettings, AttributionSettings):
    max_sample: PositiveInt | None = None
    """While a verdict is open, the sample doubles up to this size. By default four times --sample."""
    skip_tests: tuple[str, ...] = ()
    """Shortcut tests to leave out, such as colour,eye. The verdict lists them as not tested."""

    @field_validator("skip_tests", mode="before")
    @classmethod
    def _split(cls, tests: object) -> object:
        if not isinstance(tests, str | list | tuple):
            return tests
        typed = tests if isinstance(tests, str) else ",".join(map(str, tests))
        return tuple(name.strip() for name in typed.split(",") if name.strip())

    @model_validator(mode="after")
    def _room_for_the_sample(self) -> Self:
        if self.max_sample and self.max_sample < self.sample:
            raise ValueError(f"--max-sample is under --sample, which is {self.sample}. Lower that too.")
        return self

    def skips(self, test: str) -> bool:
        return test.casefold() in map(str.casefold, self.skip_tests)

    def round_sizes(self, photographs: int) -> list[int]:
        """The sample's size at each time that it may be judged. The last step is not a small one."""
        most = min(self.max_sample or 4 * self.sample, photographs)
        sizes = [min(self.sample, most)]
        while sizes[-1] < most:
            sizes.append(2 * sizes[-1] if 3 * sizes[-1] <= most else most)
        return sizes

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
