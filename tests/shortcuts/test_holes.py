"""Which region gets a place that two of them claim."""

import cv2
import numpy as np
import pytest

from fundus_audit.audit.shortcuts.holes import Holes
from fundus_audit.measures.coverage import Region
from fundus_models.camera.retouching import Retoucher
from fundus_models.camera.shot import Shot
from fundus_models.imaging.geometry import Circle


@pytest.mark.parametrize(
    ("source", "healthy", "owner"),
    [("expert", False, "artefacts"), ("predicted", False, "lesions"), ("predicted", True, "artefacts")],
)
def test_a_predicted_reflection_takes_a_predicted_lesion_only_in_a_healthy_eye(source, healthy, owner):
    eye = cv2.circle(np.zeros((128, 128, 3), np.uint8), (64, 64), 62, (160, 90, 40), -1)
    shot = Shot.around(eye, Circle(64, 64, 62))
    spot = np.zeros((128, 128), np.float32)
    spot[60:68, 60:68] = 1
    regions = {
        Region("lesions", "predicted"): spot,
        Region("artefacts", source): spot,
        Region("rim", "derived"): 0 * spot,
    }
    holes = Holes(Retoucher(shot, np.random.default_rng(0)), regions, healthy)
    assert [name for name, plane in holes.planes.items() if plane[64, 64]] == [owner]
