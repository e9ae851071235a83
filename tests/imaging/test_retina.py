import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fundus_models.errors import UnusablePhotograph
from fundus_models.imaging.retina import fit_outline


def disc(x=300, y=200, radius=180, colour=(170, 80, 30), surround=0, size=(600, 400)):
    rows, columns = np.indices(size[::-1]) + 0.5
    inside = np.clip(radius + 0.5 - np.hypot(columns - x, rows - y), 0, 1)[..., None]
    return (inside * colour + (1 - inside) * surround).astype(np.uint8)


def fit(pixels):
    circle = fit_outline(pixels, pixels.shape[1::-1]).circle
    assert circle.aspect == 1
    return circle[:3]


@given(
    st.floats(270, 330),
    st.floats(180, 220),
    st.floats(90, 290),
    st.integers(25, 255),
    st.sampled_from([0, 8]),
)
def test_finds_any_circle_whole_or_clipped(x, y, radius, red, surround):
    pixels = disc(x, y, radius, (red, red // 2, red // 4), surround)
    assert fit(pixels) == pytest.approx((x, y, radius), abs=1.5)


def notched(pixels):
    pixels[50:90, 420:460] = 150
    return pixels


def captioned(pixels):
    return cv2.putText(pixels, "OD 12:30", (5, 30), cv2.FONT_HERSHEY_SIMPLEX, 1, (255, 255, 255), 2)


def shuttered(pixels):
    pixels[330:] = 0
    return pixels


def shadowed(pixels):
    return (pixels * np.linspace(-0.6, 1, 600).clip(0)[:, None]).astype(np.uint8)


def haloed(pixels):
    return np.maximum(pixels, disc(radius=189, colour=(22, 22, 22)))


@pytest.mark.parametrize("spoil", [notched, captioned, shuttered, shadowed, haloed])
def test_camera_artefacts_do_not_pull_the_circle(spoil):
    assert fit(spoil(disc())) == pytest.approx((300, 200, 180), abs=2)


@pytest.mark.parametrize("surround", [128, 255])
def test_grey_and_white_surrounds(surround):
    assert fit(disc(surround=surround)) == pytest.approx((300, 200, 180), abs=1.5)


def test_an_already_cropped_retina(eye):
    assert fit(eye[8:-8, 8:-8].copy()) == pytest.approx((192, 192, 192), abs=1.5)


@pytest.mark.parametrize("exposure", [1, 0.3])
def test_a_retina_filling_the_frame_is_kept_whole(eye, exposure):
    x, y, radius = fit((eye[100:300, 80:320] * exposure).astype(np.uint8))
    assert (x, y, radius) == pytest.approx((120, 100, np.hypot(120, 100)), abs=1)


@given(st.floats(0.5, 0.96) | st.floats(1.04, 1.9), st.floats(150, 240))
def test_a_squeezed_retina_is_an_ellipse(aspect, radius):
    width = round(600 * aspect)
    circle = fit_outline(cv2.resize(disc(radius=radius), (width, 400)), (width, 400)).circle
    assert circle[:2] == pytest.approx((width / 2, 200), abs=1.5)
    assert circle.radii == pytest.approx((radius * width / 600, radius), rel=0.01)


def test_a_faint_halo_does_not_widen_an_ellipse():
    pixels = np.maximum(shuttered(disc(radius=140)), disc(radius=195, colour=(2, 2, 2)))
    circle = fit_outline(cv2.resize(pixels, (400, 400)), (400, 400)).circle
    assert circle.radii == pytest.approx((140 * 2 / 3, 140), abs=1.5)


def test_a_montage_keeps_every_field():
    centres = [(300 + 130 * np.cos(turn), 300 + 130 * np.sin(turn)) for turn in np.arange(5) * 2 * np.pi / 5]
    montage = np.maximum.reduce([disc(x, y, 140, size=(600, 600)) for x, y in centres])
    assert fit(montage) == pytest.approx((300, 300, 270), abs=8)


def test_the_circle_is_in_source_pixels():
    assert fit_outline(disc(), (2400, 1600)).circle[:3] == pytest.approx((1200, 800, 720), abs=3)


@pytest.mark.parametrize(
    ("pixels", "reason"),
    [
        (disc(colour=(7, 4, 2)), "too dark"),
        (disc(colour=(0, 0, 0)), "blank"),
        (disc(colour=(255, 255, 255), surround=255), "blank"),
        (disc(size=(4, 4)), "4x4"),
    ],
)
def test_hopeless_frames_get_a_reason(pixels, reason):
    with pytest.raises(UnusablePhotograph, match=reason):
        fit(pixels)
