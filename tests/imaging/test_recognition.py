import cv2
import numpy as np
import pytest
import skimage.data
from PIL import Image

from fundus_models.errors import UnusablePhotograph
from fundus_models.imaging.photograph import load_photograph


@pytest.fixture
def load(tmp_path):
    def loaded(pixels):
        Image.fromarray(pixels).save(tmp_path / "a.bmp")
        return load_photograph(str(tmp_path / "a.bmp"))

    return loaded


def within_circle(pixels, radius, surround):
    inside = cv2.circle(np.zeros((400, 400, 3), np.uint8), (200, 200), radius, (1, 1, 1), -1)
    return np.where(inside, cv2.resize(pixels, (400, 400)), surround).astype(np.uint8)


def ben_graham(eye):
    return cv2.addWeighted(eye, 4, cv2.GaussianBlur(eye, (0, 0), 7), -4, 128)


def oct_scan():
    rows, columns = np.indices((400, 700))
    depth = rows - 40 * np.exp(-(((columns - 350) / 60) ** 2))
    layers = np.interp(depth, [140, 145, 170, 190, 220, 240, 250, 330], [15, 200, 70, 130, 40, 240, 100, 15])
    return (layers * np.random.default_rng(0).gamma(5, 0.2, layers.shape)).clip(0, 255).astype(np.uint8)


def pie_chart():
    page = np.full((400, 400, 3), 255, np.uint8)
    for start, colour in enumerate([(30, 120, 180), (255, 130, 15), (45, 160, 45), (210, 40, 40), (0, 0, 0)]):
        cv2.ellipse(page, (200, 200), (160, 160), 72 * start, 0, 72, colour, -1)
    return page


def phone_shot(eye):
    room = cv2.resize(skimage.data.coffee(), (900, 700))
    room[150:550, 250:650] = within_circle(eye, 190, room[150:550, 250:650])
    return room


OTHER_PICTURES = {
    "cat": lambda _: skimage.data.chelsea(),
    "rocket": lambda _: skimage.data.rocket(),
    "moon": lambda _: skimage.data.moon(),
    "print": lambda _: skimage.data.page(),
    "histology": lambda _: skimage.data.immunohistochemistry(),
    "round portrait": lambda _: within_circle(skimage.data.astronaut(), 190, 0),
    "noise": lambda _: np.random.default_rng(0).integers(0, 256, (300, 400, 3), np.uint8),
    "plain orange": lambda _: np.full((300, 400, 3), (170, 80, 30), np.uint8),
    "OCT": lambda _: oct_scan(),
    "pie chart": lambda _: pie_chart(),
    "phone shot of a room": phone_shot,
    "stereo pair": lambda eye: np.hstack([eye, eye]),
    "contact sheet": lambda eye: np.tile(
        np.pad(eye, ((9, 30), (9, 9), (0, 0)), constant_values=255), (3, 3, 1)
    ),
}
FUNDUS_PICTURES = {
    "blurred to nothing": lambda eye: within_circle(cv2.GaussianBlur(eye, (0, 0), 25), 190, 0),
    "dark": lambda eye: eye // 8,
    "burnt out": lambda eye: cv2.convertScaleAbs(eye, alpha=3),
    "red-free": lambda eye: eye[..., 1],
    "angiogram": lambda eye: within_circle(255 - eye[..., [1, 1, 1]], 185, 0),
    "Ben Graham": ben_graham,
    "Ben Graham, masked": lambda eye: within_circle(ben_graham(eye), 172, 128),
    "all retina": lambda eye: eye[75:325, 75:325],
    "tiny": lambda eye: cv2.resize(eye, (48, 48), interpolation=cv2.INTER_AREA),
    "captioned": lambda eye: cv2.putText(eye.copy(), "OD 12:30 GRADE 2", (5, 30), 0, 1.2, (255,) * 3, 4),
}


@pytest.mark.parametrize("name", OTHER_PICTURES)
def test_another_picture_is_refused(load, eye, name):
    with pytest.raises(UnusablePhotograph, match="not a fundus photograph"):
        load(OTHER_PICTURES[name](eye))


@pytest.mark.parametrize("name", FUNDUS_PICTURES)
def test_a_poor_or_processed_photograph_passes_with_its_whole_retina(load, eye, name):
    photograph = load(FUNDUS_PICTURES[name](eye))
    assert photograph.circle.radius > 0.4 * photograph.source_size[0]
