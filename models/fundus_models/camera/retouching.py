"""Take a region out of a photograph, or put one photograph's lesions into another."""

import cv2
import numpy as np

from fundus_models.camera.optics import grain
from fundus_models.camera.shot import Shot
from fundus_models.imaging.geometry import Geometry
from fundus_models.imaging.inpainting import filled

_MOST_SIDE = 384  # A fill is smooth, so it needs no more.


class Retoucher:
    """Holes are boolean planes in `geometry`, a small square around the shot's retina."""

    def __init__(self, shot: Shot, random: np.random.Generator) -> None:
        self.shot, side = shot, min(_MOST_SIDE, round(2 * shot.circle.radius))
        self.geometry = Geometry.square(shot.size, shot.circle, side)
        self._small = self.geometry.image(shot.pixels)
        lit = self.geometry.plane(shot.field) > 0.99
        # Pixels that mix with the surround would darken every fill that reaches the edge.
        self.retina = cv2.erode(lit.view(np.uint8), None).view(bool)
        self._grain = cv2.merge([grain((*shot.field.shape, 1), shot.grain, random)] * 3)

    def erased(self, hole: np.ndarray, lesions: np.ndarray) -> Shot:
        """Filled from the retina around it, with the photograph's own grain. No fill draws on `lesions`."""
        fill = cv2.add(self._plain(hole | lesions), self._grain, dtype=cv2.CV_8U)
        return self.shot.showing(cv2.copyTo(fill, self._covering(hole), self.shot.pixels.copy()))

    def lifted(self, hole: np.ndarray) -> np.ndarray:
        """int16 (h, w, 3): what the hole holds beyond the plain retina, and zero elsewhere."""
        return cv2.subtract(self.shot.pixels, self._plain(hole), mask=self._covering(hole), dtype=cv2.CV_16S)

    def pasted(self, donor: "Retoucher", hole: np.ndarray, spared: np.ndarray, mirrored: bool) -> Shot:
        """With what the donor's `hole` holds, at the same place in this retina, except in `spared`."""
        ours, theirs = self.shot.circle, donor.shot.circle
        scale = ours.radius / theirs.radius * np.array([-1 if mirrored else 1, 1])
        offset = np.subtract(ours[:2], 0.5) - scale * np.subtract(theirs[:2], 0.5)
        marks = cv2.warpAffine(donor.lifted(hole), np.c_[np.diag(scale), offset], self.shot.size)
        gain = self.shot.mean.mean() / donor.shot.mean.mean()
        pixels = cv2.addWeighted(self.shot.pixels, 1, marks, gain, 0, dtype=cv2.CV_8U)
        room = self._covering(self.retina & ~spared)
        return self.shot.showing(cv2.copyTo(pixels, room, self.shot.pixels.copy()))

    def _plain(self, unknown: np.ndarray) -> np.ndarray:
        return self._enlarged(filled(self._small, self.retina & ~unknown))

    def _covering(self, hole: np.ndarray) -> np.ndarray:
        """uint8 (h, w) on the shot. A hole that touches the retina's edge runs right up to it."""
        reaching = hole | (cv2.dilate(hole.view(np.uint8), None, iterations=4).view(bool) & ~self.retina)
        return (self._enlarged(reaching.view(np.uint8) * np.uint8(255)) > 96).view(np.uint8) & self.shot.field

    def _enlarged(self, plane: np.ndarray) -> np.ndarray:
        step = 1 / self.geometry.scale
        motion = np.c_[np.diag(step), self.geometry.crop[:2] + step / 2 - 0.5]
        return cv2.warpAffine(plane, motion, self.shot.size, borderMode=cv2.BORDER_REPLICATE)
