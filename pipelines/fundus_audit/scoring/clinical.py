"""The grade on the International Clinical Diabetic Retinopathy (ICDR) scale that a set of masks supports."""

import cv2
import numpy as np

from fundus_audit.regions.masks import Planes

# The lesions that set each grade apart from the one below. Venous beading has no mask, so it is not seen.
DEFINING = {4: ("NV", "pHE", "vHE", "FP", "PC"), 3: ("HE", "IRMA"), 2: ("HE", "EX", "SE"), 1: ("MA",), 0: ()}
SEVERE_HAEMORRHAGES = 20  # severe is more than this in each of the four quadrants


def supported_grade(planes: Planes, macula: np.ndarray | None = None) -> int | None:
    """From coverage in the scoring frame. None unless MA, HE, EX and SE are all annotated."""
    if not planes.keys() >= {*DEFINING[1], *DEFINING[2]}:
        return None
    present = {region for region, plane in planes.items() if plane.any()}
    if present.intersection(DEFINING[4]):
        return 4
    if "IRMA" in present or (
        "HE" in present and min(by_quadrant(planes["HE"], macula)) > SEVERE_HAEMORRHAGES
    ):
        return 3
    return 2 if present.intersection(DEFINING[2]) else int("MA" in present)


def by_quadrant(plane: np.ndarray, macula: np.ndarray | None) -> np.ndarray:
    """Four counts of blobs. The quadrants meet at the macula if it is marked, or else in the middle."""
    centres = cv2.connectedComponentsWithStats((plane > 0.1).view(np.uint8))[3][1:]
    origin = (
        np.argwhere(macula > 0.5).mean(axis=0)[::-1]
        if macula is not None and macula.max() > 0.5
        else len(plane) / 2
    )
    return np.bincount((centres > origin) @ np.array([1, 2]), minlength=4)
