"""Score each photograph's gradability, and filter by it. Only a quality model imports torch."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

from pydantic import Field

from fundus_models.bundle import ModelBundle
from fundus_models.imaging.photograph import Photograph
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

    @property
    def decode_size(self) -> int:
        return self.model.grader.decode_size if self.model else 0

    def describe(self) -> dict[str, float | str | None]:
        return {"least": self.least, "model": self.model.digest if self.model else None}

    def __call__(self, photograph: Photograph) -> tuple[float, str | None]:
        """The score, and the reason if it is too low."""
        score = self._score(photograph)
        return score, f"{FILTERED}quality {score:.2f} is below {self.least:g}" if score < self.least else None

    @cached_property
    def _score(self) -> Callable[[Photograph], float]:
        if self.model is None:
            from fundus_models.imaging.quality import gradability

            return gradability
        import torch

        from fundus_models.grader import Grader
        from fundus_models.networks.heads import probabilities
        from fundus_models.networks.inputs import best_device

        grader = Grader.load(self.model, best_device())

        @torch.no_grad()
        def score(photograph: Photograph) -> float:
            outputs = grader.network(grader.inputs(grader.frame(photograph)[None])).reshape(1, -1)
            return 1 - probabilities(grader.spec.head, outputs)[0, -1].item()

        return score
