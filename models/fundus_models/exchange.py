"""What a grader is given, and what it gives back. Nothing here imports torch, so CPU tasks start quickly."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np

from fundus_models.attribution.heatmap import Heatmap
from fundus_models.attribution.quadrature import Sampling
from fundus_models.imaging.geometry import Geometry
from fundus_models.imaging.locating import find_placement
from fundus_models.imaging.own_preprocessing import OwnPreprocessing
from fundus_models.imaging.photograph import EditedPhotograph, PhotographFile
from fundus_models.imaging.placement import Placement
from fundus_models.imaging.preprocessing import Preprocessing
from fundus_models.imaging.presegmentation import PAINT
from fundus_models.segmentation import SegmenterFrame, segmenter_frames
from fundus_models.specs import SegmenterSpec

Precision = Literal["float16", "bfloat16", "tf32", "float32"]
"""Fastest first."""


class GraderInput(NamedTuple):
    frame: np.ndarray
    """uint8 (h, w, 3) before any lesion is painted on it, or what a grader's own preprocessing gives."""
    to_paint: Sequence[SegmenterFrame]
    """For the grader's presegmenter, if it has one."""
    placement: Placement | None
    """For a grader's own preprocessing, None unless it was sought and found."""

    @property
    def geometry(self) -> Geometry:
        assert self.placement
        return self.placement.geometry


def grader_input(
    preprocessing: Preprocessing | OwnPreprocessing,
    presegmenter: SegmenterSpec | None,
    file: PhotographFile | EditedPhotograph,
    locate: bool = False,
) -> GraderInput:
    if isinstance(preprocessing, OwnPreprocessing):
        frame = preprocessing.frame(file.full_size.pixels.copy())
        placement = find_placement(preprocessing.frame, file.full_size, frame) if locate else None
        return GraderInput(frame, [], placement)
    photograph = file.decoded_for(preprocessing.size)
    to_paint = segmenter_frames([presegmenter], file, PAINT) if presegmenter else []
    return GraderInput(
        preprocessing.frame(photograph), to_paint, Placement(preprocessing.geometry(photograph))
    )


class Edit(NamedTuple):
    """A change to a grader's frame: the boolean (h, w) `place` takes the (n, channels) `pixels`."""

    place: np.ndarray
    pixels: np.ndarray

    def applied_to(self, frame: np.ndarray) -> np.ndarray:
        edited = frame.copy()
        edited[self.place] = self.pixels
        return edited


class Effort(NamedTuple):
    """How Integrated Gradients is computed. By default, with every step and in float32."""

    sampling: Sampling | None = None
    precision: Precision = "float32"
    keep_steps: bool = False
    """Also give each step's own map, from which any sampling can be tried."""
    try_precisions: bool = False
    """Give those in each faster precision of the device as well."""


class Prediction(NamedTuple):
    outputs: np.ndarray
    """The network's own, float32 (outputs,)."""
    probabilities: np.ndarray
    predicted: int
    disease_score: float


class Explanation(NamedTuple):
    prediction: Prediction
    heatmaps: Mapping[str, Heatmap]
    step_maps: Mapping[Precision, np.ndarray]
    """float32 (steps, h, w) in the grader's frame, if `Effort.keep_steps`."""
