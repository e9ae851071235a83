"""What a job asks of the infer stage for one photograph, and the answer. Nothing here imports torch."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from fundus_models.exchange import Edit, Effort, Explanation, GraderInput, Prediction
from fundus_models.imaging.placed import PlacedMap
from fundus_models.segmentation import RegionOutput, SegmenterFrame


class GraderRequest(NamedTuple):
    input: GraderInput
    methods: tuple[str, ...] = ()
    effort: Effort = Effort()
    randomised: bool = False
    """Explain a copy of the network with shuffled weights instead."""
    edits: Sequence[Edit] = ()
    """Also score the frame, and then the frame with each of these."""
    copies: Sequence[GraderInput] = ()
    """Also grade each of these, which were made from edited copies of the photograph."""


class Request(NamedTuple):
    image_id: str
    graders: Mapping[str, GraderRequest] = {}
    to_segment: Sequence[SegmenterFrame] = ()
    probabilities: bool = False
    """Give every region's probabilities, and not only its mask."""


class EditScores(NamedTuple):
    """Each is (1 + edits,), with the unchanged frame's first."""

    disease: np.ndarray
    predicted_class: np.ndarray
    """The evidence for the class that the unchanged frame gets."""


class Answer(NamedTuple):
    device: str
    explanations: dict[str, Explanation]
    edit_scores: dict[str, EditScores]
    copies: dict[str, list[Prediction]]
    regions: dict[str, RegionOutput]

    def masks(self) -> dict[str, PlacedMap]:
        return {region: output.mask() for region, output in self.regions.items()}
