"""Score each photograph's gradability, and filter by it. Only a quality model imports torch."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

from pydantic import Field

from fundus_models.attribution.methods import AttributionSettings
from fundus_models.bundle import ModelBundle
from fundus_models.imaging.photograph import PhotographFile
from fundus_models.imaging.quality import gradability
from fundus_models.settings import Settings

FILTERED = "filtered: "


class QualitySettings(Settings):
    min_quality: Annotated[float, Field(ge=0, le=1)] = 0
    """Leave out photographs whose gradability, from 0 to 1, is below this."""
    quality_model: str | None = None
    """A grader whose last class means ungradable. By default, gradability is measured without a model."""


@dataclass
class QualityFilter:
    least: float = 0
    model: ModelBundle | None = None

    def describe(self) -> dict[str, float | str | None]:
        return {"least": self.least, "model": self.model.digest if self.model else None}

    def __call__(self, file: PhotographFile) -> tuple[float, str | None]:
        """The score, and the reason if it is too low."""
        score = self._by_model(file) if self.model else gradability(file.decoded_for())
        return score, f"{FILTERED}quality {score:.2f} is below {self.least:g}" if score < self.least else None

    @cached_property
    def _by_model(self) -> Callable[[PhotographFile], float]:
        """On the CPU, so that a photograph that is left out never reaches the infer stage."""
        from fundus_models.attribution.explainer import Explainer
        from fundus_models.grader import Grader
        from fundus_models.networks.heads import probabilities

        assert self.model
        grader = Grader.load(self.model, "cpu")
        explainer = Explainer(grader, AttributionSettings(methods=(), tuned=False))

        def score(file: PhotographFile) -> float:
            outputs = explainer.outputs(grader.frame(file)[None])
            return 1 - probabilities(grader.spec.head, outputs)[0, -1].item()

        return score
