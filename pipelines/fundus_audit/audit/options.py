"""What decides an audit's numbers. Nothing here imports torch."""

from collections.abc import Iterable
from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, field_validator, model_validator

from fundus_audit.engine.quality import QualitySettings
from fundus_models.attribution.methods import METHODS, AttributionSettings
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
        """The default methods follow the models. One that was asked for must suit at least one of them."""
        specs = list(graders)
        possible = {name for name, method in METHODS.items() if not all(map(method.obstacle, specs))}
        if "methods" in self.model_fields_set or self.methods != AttributionSettings().methods:
            for name in self.methods:
                if name not in possible:
                    method = METHODS[name]
                    raise InputError(
                        f"{specs[0].name} cannot have {method.title}: {method.obstacle(specs[0])}. "
                        f"Choose --methods from {', '.join(each for each in METHODS if each in possible)}."
                    )
            return self
        # A BagNet's evidence is free, and occlusion needs no gradients.
        methods = [name for name in ("evidence", *self.methods) if name in possible]
        if not all(map(self.methods_for, specs)):
            methods.append("occlusion")
        return self.model_copy(update={"methods": tuple(methods)})
