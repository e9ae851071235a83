"""The camera simulator. Measured properties are checked against answers that are known by construction."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fundus_audit.datasets.generated import FIELD, generate_eye
from fundus_models.camera import framing, optics
from fundus_models.camera.edits import COOLNESS, EDITS, HARMLESS, another_camera
from fundus_models.camera.properties import measure
from fundus_models.camera.retouching import Retoucher
from fundus_models.camera.shot import Shot
from fundus_models.imaging.geometry import Circle
from fundus_models.regions import CAMERA_TESTS

EVERY_EDIT = {name: edit for edits in (*EDITS.values(), HARMLESS) for name, edit in edits.items()}


@pytest.fixture(scope="module")
def shot():
    eye = generate_eye(np.random.default_rng(0), 0, 384)
    return Shot.around(eye.pixels, Circle(192, 192, FIELD * 384))


def edited(shot, name):
    return EVERY_EDIT[name](shot, np.random.default_rng(0))


def test_every_camera_test_has_edits():
    assert EDITS.keys() == CAMERA_TESTS.keys()


@given(st.integers(40, 200), st.integers(40, 200), st.floats(0.3, 0.7), st.integers(0, 99))
def test_any_framing_can_be_edited_repeatably_and_the_original_is_left_alone(width, height, reach, seed):
    circle = Circle(width / 2, height / 2, reach * max(width, height))
    y, x = np.mgrid[:height, :width] + 0.5
    inside = np.hypot(x - circle.x, y - circle.y) < circle.radius
    pixels = np.random.default_rng(seed).integers(30, 220, (height, width, 3), np.uint8) * inside[..., None]
    shot = Shot.around(pixels.copy(), circle)
    for name, edit in EVERY_EDIT.items():
        first, second = (edit(shot, np.random.default_rng(seed)).pixels for _ in range(2))
        assert (first.shape, first.dtype) == (pixels.shape, np.uint8), name
        assert np.array_equal(first, second) and np.array_equal(shot.pixels, pixels), name


@pytest.mark.parametrize("test", ["artefacts", "colour", "exposure", "lighting", "focus", "noise"])
def test_an_edit_of_the_retina_spares_the_surround(shot, test):
    tagged = framing.mark_surround(shot, np.random.default_rng(0))
    beyond = tagged.inset(-0.02) == 0
    for name in EDITS[test]:
        changed = (edited(tagged, name).pixels != tagged.pixels).any(axis=2)
        assert changed.any() and not changed[beyond].any(), name


def test_an_edit_of_the_surround_spares_the_retina_and_blanking_removes_captions(shot):
    tagged, retina = edited(shot, "captions and notch"), shot.field > 0
    blank = edited(tagged, "blank surround")
    assert tagged.pixels[shot.inset(-0.1) == 0].max() > 200 and not blank.pixels[shot.inset(-0.02) == 0].any()
    assert np.array_equal(blank.pixels[retina], shot.pixels[retina])


@pytest.mark.parametrize(
    ("measured", "less", "more"),
    [
        ("brightness", "darker", "brighter"),
        ("blue", "warmer", "cooler"),
        ("green", "pinker", "greener"),
        ("vignette", "dark centre", "dark periphery"),
        ("sharpness", "blurred", "sharpened"),
        ("noise", "denoised", "grainy"),
    ],
)
def test_edits_go_both_ways(shot, measured, less, more):
    low, high = (getattr(measure(edited(shot, name).photograph), measured) for name in (less, more))
    assert low <= getattr(measure(shot.photograph), measured) <= high and low < high


def test_properties_of_a_plain_disc_are_what_was_put_in():
    pixels = cv2.circle(np.zeros((800, 800, 3), np.uint8), (400, 400), 384, (120, 60, 30), -1)
    plain = Shot.around(pixels, Circle(400.5, 400.5, 384))
    assert measure(plain.photograph)[:5] == pytest.approx((70, 0.5, 0.25, 0, 0), rel=0.02, abs=0.01)
    shaded = measure(optics.shade(plain, 0.3, 1.0, 0.4).photograph)
    assert (shaded.tilt, shaded.vignette) == pytest.approx((0.3, 0.4), rel=0.06)
    noisy = optics.add_noise(plain, 0.05, np.random.default_rng(0))
    assert measure(noisy.photograph).noise == pytest.approx(0.05, rel=0.15)
    assert measure(framing.clip(plain, 0.2).photograph).height == pytest.approx(0.8, abs=0.025)


@given(st.floats(0, 2))
def test_two_steps_span_the_percentiles_from_any_start(value):
    down, up = COOLNESS.step(value, -1), COOLNESS.step(value, 1)
    assert down <= 0 <= up and up - down == pytest.approx(COOLNESS.high - COOLNESS.low)
    if COOLNESS.least <= value <= COOLNESS.most:
        assert COOLNESS.least - 1e-9 <= value + down and value + up <= COOLNESS.most + 1e-9


def test_erasing_takes_out_a_mark_and_pasting_carries_it_to_the_other_side(shot):
    marked = shot.showing(cv2.circle(shot.pixels.copy(), (150, 250), 6, (40, 255, 40), -1))
    donor, host = (Retoucher(each, np.random.default_rng(0)) for each in (marked, shot))
    drawn = cv2.circle(np.zeros(shot.field.shape, np.uint8), (150, 250), 9, 1, -1)
    hole = donor.geometry.plane(drawn) > 0.1
    erased = donor.erased(hole, hole).pixels.astype(int)
    assert np.abs(erased - shot.pixels)[drawn > 0].mean() < 6
    assert np.array_equal(erased[:230], marked.pixels[:230])
    for mirrored, x in ((False, 150), (True, 383 - 150)):
        green = host.pasted(donor, hole, np.zeros_like(hole), mirrored).pixels[..., 1].astype(int)
        assert np.argwhere(green - shot.pixels[..., 1] > 60).mean(axis=0) == pytest.approx((250, x), abs=0.5)


def test_another_camera_edits_as_often_as_it_is_asked(shot):
    random = np.random.default_rng(0)
    assert another_camera(shot, 0, random) is shot
    assert np.abs(another_camera(shot, 1, random).pixels.astype(int) - shot.pixels).mean() > 3
