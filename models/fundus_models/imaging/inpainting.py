"""Hide part of a frame, with the retina around it or with a blur. Black would look like a haemorrhage."""

import cv2
import numpy as np

BLUR_SIGMA = 1 / 32  # of the frame's side


def filled(frame: np.ndarray, known: np.ndarray) -> np.ndarray:
    """A uint8 (h, w, 3) frame with all but the boolean `known` filled smoothly, by pull and push.

    Unlike OpenCV's methods, this takes milliseconds for any hole, and never draws on the black surround.
    """
    weighted = cv2.copyTo(cv2.cvtColor(frame, cv2.COLOR_RGB2RGBA), known.view(np.uint8)).astype(np.float32)
    *colours, weight = cv2.split(_spread(weighted))
    return cv2.merge([cv2.divide(colour, weight, scale=255, dtype=cv2.CV_8U) for colour in colours])


def _spread(weighted: np.ndarray) -> np.ndarray:
    """Colours premultiplied by a fourth channel, 255 where known, with gaps filled from coarser scales."""
    if min(weighted.shape[:2]) < 2:
        return weighted
    coarse = cv2.pyrDown(weighted)
    # A cell that is a quarter known counts as known, which keeps the fill close to the hole's own edge.
    coarse *= cv2.merge([255 / np.maximum(coarse[..., 3], 64)] * 4)
    below = cv2.pyrUp(_spread(coarse), dstsize=weighted.shape[1::-1])
    below *= cv2.merge([1 - weighted[..., 3] / 255] * 4)
    return below + weighted


def blurred(frame: np.ndarray) -> np.ndarray:
    """A (h, w, channels) frame under a Gaussian, computed at low resolution for speed."""
    side = min(*frame.shape[:2], 128)
    small = cv2.resize(frame, (side, side), interpolation=cv2.INTER_AREA)
    smooth = cv2.GaussianBlur(small, (0, 0), side * BLUR_SIGMA)
    return cv2.resize(smooth, frame.shape[1::-1]).reshape(frame.shape)
