"""What teaches a segmenter to leave healthy eyes clean: blemishes, transplants, mining and calibration."""

import numpy as np
import pytest
import torch
from scipy import special
from torch.nn import functional

from fundus_audit.train.assembly import restore_part
from fundus_models.camera.blemishes import add_blemishes
from fundus_models.camera.shot import Shot
from fundus_models.imaging.geometry import Circle, Geometry
from fundus_models.imaging.preprocessing import Preprocessing
from fundus_models.networks.unet import UNetwork
from fundus_models.pixel_counts import PixelCounts
from fundus_models.specs import SegmenterPart
from fundus_models.training.calibration import RegionTally, Rescaling
from fundus_models.training.examples import Example
from fundus_models.training.hyperparameters import Augmentation
from fundus_models.training.losses import peak_loss
from fundus_models.training.transplants import transplant
from fundus_models.training.views import Draw, Views

SIDE = 320
CIRCLE = Circle(*(SIDE / 2,) * 3)
RETINA = Geometry.whole((SIDE, SIDE), CIRCLE).retina()


def plain_eye(colour=(160, 90, 40)):
    return Shot.around(RETINA[..., None] * np.array(colour, np.uint8), CIRCLE)


def test_only_added_light_is_marked_as_a_reflection_and_the_surround_is_untouched():
    eye, marked_pixels, darkened = plain_eye(), 0, 0
    for seed in range(8):
        shot, reflections = add_blemishes(eye, 1, np.random.default_rng(seed))
        change = shot.pixels.sum(axis=2, dtype=int) - eye.pixels.sum(axis=2, dtype=int)
        assert not change[~RETINA].any() and not reflections[~RETINA].any()
        assert (change[reflections > 0] > 0).mean() > 0.97  # Dust may lie on one.
        marked_pixels += np.count_nonzero(reflections)
        darkened += np.count_nonzero((change < 0) & (reflections == 0))
    assert marked_pixels > 2000 and darkened > 200


def test_a_transplanted_lesion_keeps_its_contrast_and_its_mask():
    donor, donor_planes = plain_eye().pixels, np.zeros((2, SIDE, SIDE), np.uint8)
    donor[158:162, 157:163], donor_planes[1, 158:162, 157:163] = (150, 45, 30), 255
    host, planes = plain_eye((100, 150, 120)), np.zeros_like(donor_planes)
    before = host.pixels.copy()
    transplant(host, planes, donor, donor_planes, np.array([160, 160]), np.random.default_rng(1))
    assert not planes[0].any() and np.count_nonzero(planes[1]) == 24
    assert np.array_equal((host.pixels != before).any(axis=2), planes[1] > 0)
    assert host.pixels[planes[1] > 0, 1] == pytest.approx(75, abs=22)


def test_patches_of_one_retake_share_a_camera_whose_reflections_are_their_artefacts(tmp_path):
    np.save(tmp_path / "frame.npy", plain_eye().pixels)
    np.save(tmp_path / "masks.npy", np.zeros((2, SIDE, SIDE), np.uint8))
    example = Example(str(tmp_path / "frame.npy"), masks_path=str(tmp_path / "masks.npy"))
    draws = [Draw(example, np.full(2, SIDE / 2), *seeds) for seeds in ((1, 7), (2, 8), (3, 7))]
    change = Augmentation(flip=False, blemishes=1)
    first, other, again = Views(draws, SIDE, change, Preprocessing(size=SIDE), ("MA", "artefacts"))
    assert np.array_equal(first[0], again[0]) and not np.array_equal(first[0], other[0])
    pixels, coverage, annotated = first
    assert annotated.tolist() == [False, True] and not coverage[0].any()
    assert np.median(pixels[coverage[1] > 0, 2]) > 42


def test_a_false_dot_costs_as_much_as_a_false_blot():
    def loss(rows, lesion=False, annotated=True):
        logits, coverage = torch.full((1, 1, 1, 64, 64), -30.0), torch.zeros(1, 1, 64, 64)
        logits[..., rows, rows], coverage[..., 10, 10] = 2, float(lesion)
        return 4 * peak_loss(logits, coverage, torch.tensor([[annotated]])).item()

    false, true = functional.softplus(torch.tensor([2.0, -2.0])).tolist()
    assert loss(slice(10, 11)) == loss(slice(2, 30)) == pytest.approx(false)
    assert loss(slice(8, 13), lesion=True) == pytest.approx(true)
    assert loss(slice(0, 0), lesion=True) == pytest.approx(30)
    assert loss(slice(2, 30), annotated=False) == 0


def test_calibration_undoes_a_known_overconfidence_and_keeps_the_masks():
    random = np.random.default_rng(0)
    logits = random.normal(-1, 1.2, 200_000)
    truth = random.random(len(logits)) < special.expit(logits)
    rescaling = Rescaling.fitted(PixelCounts.of(special.expit(2 * logits + 1), truth))
    assert rescaling == pytest.approx((0.5, -0.5), abs=0.02)

    network = {"encoder": "mobilenetv3_small_050", "decoder": "light", "channels": [8] * 5}
    part = SegmenterPart(network=network, preprocessing={"size": 64}, regions=["MA", "HE"])
    unet, inputs = UNetwork(part.network, 2).eval(), torch.randn(1, 3, 64, 64)
    before = unet(inputs)[0, 0]
    fitted = {"thresholds": {"MA": 0.3, "HE": 0.9}, "rescalings": {"HE": (0.5, -1)}}
    part = restore_part(unet, part, {"weights": unet.state_dict(), "fitted": fitted})
    torch.testing.assert_close(unet(inputs)[0, 0], torch.stack([before[0], before[1] / 2 - 1]))
    assert part.thresholds == pytest.approx({"MA": 0.3, "HE": 3 / (3 + np.e)}, abs=1e-4)


def test_a_threshold_rises_until_enough_healthy_eyes_are_clean():
    counts = PixelCounts.of(np.array([0.3, 0.5, 0.9]), np.array([False, True, True]))
    peaks = [0.125, 0.25, 0.625, 0.75, 0.875]
    thresholds = [RegionTally(counts, peaks).threshold(share) for share in (0, 0.4, 0.8)]
    assert thresholds[0] == thresholds[1] == 0.31 and 0.75 < thresholds[2] < 0.751
