"""How a photograph becomes a network's input."""

from dataclasses import replace
from typing import Annotated

import cv2
import numpy as np
from pydantic import Field, PositiveFloat

from fundus_models.imaging.geometry import Crop, Geometry
from fundus_models.imaging.photograph import EXAMPLE_PHOTOGRAPH, Photograph, PhotographFile
from fundus_models.settings import Settings

Side = Annotated[int, Field(ge=32, le=8192)]


class Preprocessing(Settings):
    size: Side
    """The side of the square frame, in pixels."""
    crop: Crop = "retina"
    mean: tuple[float, float, float] = (0.485, 0.456, 0.406)
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = (0.229, 0.224, 0.225)
    """A network sees (pixel / 255 - mean) / std."""
    clahe: bool = False
    """Equalise lightness with a clip limit of 5 on a 12x12 grid ("Decision criteria" in docs/papers.md)."""
    flatten: bool = False
    """Show each pixel relative to its surroundings, which removes a camera's colour and lighting."""

    @property
    def shape(self) -> tuple[int, int]:
        """The frame's height and width."""
        return self.size, self.size

    @property
    def blank_level(self) -> int:
        """A frame's uint8 value where it shows nothing."""
        return 128 if self.flatten else 0

    @property
    def black(self) -> tuple[float, ...]:
        """Each channel's lowest value on the network's scale."""
        return tuple(-mean / std for mean, std in zip(self.mean, self.std, strict=True))

    @property
    def white(self) -> tuple[float, ...]:
        return tuple((1 - mean) / std for mean, std in zip(self.mean, self.std, strict=True))

    def geometry(self, photograph: Photograph) -> Geometry:
        return replace(photograph.geometry(self.size, self.crop), size=self.shape[::-1])

    def enhance(self, frame: np.ndarray, geometry: Geometry) -> np.ndarray:
        """Apply the contrast steps to a uint8 (size, size, 3) frame."""
        if self.clahe:
            lab = cv2.cvtColor(frame, cv2.COLOR_RGB2LAB)
            lab[..., 0] = cv2.createCLAHE(5, (12, 12)).apply(lab[..., 0])
            frame = cv2.cvtColor(lab, cv2.COLOR_LAB2RGB)
        return flatten_lighting(frame, geometry) if self.flatten else frame

    def frame(self, photograph: Photograph) -> np.ndarray:
        """uint8 (size, size, 3), ready to be normalised. Networks with the same settings share it."""
        if self not in photograph.frames:
            geometry = self.geometry(photograph)
            photograph.frames[self] = self.enhance(geometry.image(photograph.picture), geometry)
        return photograph.frames[self]

    def example_frame(self) -> np.ndarray:
        """That of a real, healthy eye."""
        return self.frame(PhotographFile(EXAMPLE_PHOTOGRAPH).decoded_for(self.size))


class OblongPreprocessing(Preprocessing):
    """For an imported grader: the crop is squeezed to a frame whose longer side is `size`."""

    height: Side
    width: Side

    @property
    def shape(self) -> tuple[int, int]:
        return self.height, self.width


def flatten_lighting(frame: np.ndarray, geometry: Geometry, green_only: bool = False) -> np.ndarray:
    """Each channel's contrast against the local median, as uint8 with 128 for none and for the surround.

    A median keeps large lesions out of their own background. The gain gives every photograph's green
    channel much the same contrast, so washed-out and dark ones look alike.
    """
    coarse = replace(geometry, size=(128, 128))
    small = cv2.resize(frame, coarse.size, interpolation=cv2.INTER_AREA).reshape(-1, 3)
    inside = coarse.retina(margin=0.02)
    places = np.flatnonzero(inside)
    # Extend the retina outwards by its nearest pixels, or the black surround would darken the rim.
    _, nearest = cv2.distanceTransformWithLabels(
        (~inside).view(np.uint8), cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL
    )
    small = small.take(places[nearest - 1], axis=0)
    background = cv2.GaussianBlur(cv2.medianBlur(small, 19).astype(np.float32), (0, 0), 2)
    # This keeps noise in dark channels small.
    level = background + 0.3 * background.reshape(-1, 3).take(places, axis=0).mean() + 4
    typical = np.percentile(np.abs((small - background) / level)[..., 1].take(places), 70)
    gain = 9 / max(float(typical), 0.008) / level
    if green_only:
        frame, gain, background = frame[..., 1], gain[..., 1], background[..., 1]
    slope, intercept = (cv2.resize(plane, geometry.size) for plane in (gain, 128 - gain * background))
    slope *= frame
    flat = np.full(frame.shape, 128, np.uint8)
    return cv2.copyTo(cv2.add(slope, intercept, dtype=cv2.CV_8U), geometry.retina(0.005).view(np.uint8), flat)
