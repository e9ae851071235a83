"""Squeezed photographs, stray pictures and 16-bit cohorts, from the folder to the verdict."""

import cv2
import numpy as np
import pytest
import skimage.data
from PIL import Image
from torch import nn

from fundus_audit import Audit
from fundus_audit.selftest.cases import WIRED_INPUT
from fundus_audit.selftest.eyes import SIDE, generated_eyes, write_eyes
from fundus_audit.selftest.planting import with_shortcut
from fundus_audit.selftest.wired import WiredGrader


def test_a_rim_mark_is_flagged_in_squeezed_photographs_and_a_cat_takes_no_part(tmp_path):
    random = np.random.default_rng(0)
    pool, planted = generated_eyes(6, 10, random), np.arange(16) >= 6
    plain = [*pool.healthy, *(eye.stained() for eye in pool.diseased)]
    eyes = [with_shortcut(eye, "rim", has, random) for eye, has in zip(plain, planted, strict=True)]
    folder = write_eyes(tmp_path / "eyes", eyes, masks=False)
    for path in folder.glob("*.png"):
        wide = np.pad(np.asarray(Image.open(path)), ((0, 0), (SIDE // 4, SIDE // 4), (0, 0)))
        Image.fromarray(wide).resize((512, 512)).save(path, compress_level=1)
    Image.fromarray(skimage.data.chelsea()).save(folder / "cat.jpg")
    grader = WiredGrader(eyes, planted, "rim", 1, 0)
    grader.lesion_weight = 0
    options = WIRED_INPUT | {"methods": "ig", "ig_steps": 4, "score_size": SIDE, "dust": False}
    result = Audit(grader, None, name="m", **options).run(folder)

    assert "rim" in result.summary["shortcuts"]["m"]
    assert result.lift.set_index("region").verdict["rim"] == "above chance"
    images = result.images.set_index("image_id")
    assert images.reason["cat"].startswith("not a fundus photograph") and images.status["cat"] == "failed"
    assert images.circle_aspect.drop("cat").tolist() == pytest.approx([2 / 3] * 16, abs=0.01)
    assert "cat" not in set(result.predictions.image_id) | set(result.table("camera_edits").image_id)


def test_a_dim_photograph_stays_dim_in_a_12_bit_cohort_by_any_route(tmp_path, eye):
    network = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 1, bias=False))
    nn.init.constant_(network[-1].weight, 255 / 3)
    plain = {"size": 100, "crop": "none", "mean": (0, 0, 0), "std": (1, 1, 1)}
    audit = Audit(network, None, checks=False, methods=(), **plain)
    bright = np.round(eye * (4095 / 255)).astype(np.uint16)
    dim = bright // 5
    cv2.imwrite(tmp_path / "dim.png", dim[..., ::-1])
    with Image.open(tmp_path / "dim.png") as opened:
        result = audit.run([bright, dim, tmp_path / "dim.png", opened])
    seen = [outputs[0] for outputs in result.predictions.outputs]
    assert seen == pytest.approx(eye.mean() / np.array([1, 5, 5, 5]), abs=0.2)
    assert set(result.images.cohort_bits) == {12}
