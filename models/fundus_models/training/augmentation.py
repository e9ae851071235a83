"""Random changes to a training frame. Every draw comes from the generator that is passed in."""

import cv2
import numpy as np

from fundus_models.camera.artefacts import flare
from fundus_models.camera.blemishes import add_blemishes
from fundus_models.camera.edits import another_camera
from fundus_models.camera.optics import grainy, lit_by
from fundus_models.camera.shot import Shot
from fundus_models.camera.variation import vary_camera
from fundus_models.training.hyperparameters import Augmentation


def random_view(
    settings: Augmentation, random: np.random.Generator, centre: np.ndarray, side: int
) -> np.ndarray:
    """A 3x3 matrix from the pixel indices of a `side`-pixel view to those of the frame, about `centre`."""
    angle = np.radians(random.uniform(-1, 1) * settings.rotation)
    turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    view = np.eye(3)
    view[:2, :2] = (
        turn * _factor(random, settings.scale) * (random.choice([-1, 1], 2) if settings.flip else 1)
    )
    view[2, :2] = random.uniform(-1, 1, 2) * settings.perspective / side
    to_origin, to_centre = np.eye(3), np.eye(3)
    to_origin[:2, 2] = -(side - 1) / 2
    to_centre[:2, 2] = centre - 0.5 + random.uniform(-1, 1, 2) * settings.shift * side
    return to_centre @ view @ to_origin


def warp(plane: np.ndarray, view: np.ndarray, side: int, fill: int = 0) -> np.ndarray:
    """What `view` shows of a uint8 (h, w) or (h, w, 3) array."""
    options = {"flags": cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, "borderValue": (fill,) * 3}
    return cv2.warpPerspective(plane, view, (side, side), **options)


def retake(shot: Shot, settings: Augmentation, random: np.random.Generator) -> tuple[Shot, np.ndarray]:
    """The shot as another camera would have taken it, and uint8 (h, w) coverage of the light that strayed."""
    shot, reflections = add_blemishes(shot, settings.blemishes, random)
    shot, glare = vary_camera(shot, settings.optics, random)
    return another_camera(shot, settings.camera, random), reflections | glare


def relight(pixels: np.ndarray, settings: Augmentation, random: np.random.Generator, zero: int) -> np.ndarray:
    """Change the colour, lighting and sharpness of uint8 (h, w, 3) pixels. Gains leave level `zero` alone."""
    saturation, contrast = _factor(random, settings.saturation), _factor(random, settings.contrast)
    gain = _factor(random, settings.brightness) * _factor(random, settings.colour, 3)
    mixing = gain[:, None] * (saturation * np.eye(3) + (1 - saturation) * np.array([0.299, 0.587, 0.114]))
    mean = np.array(cv2.mean(pixels)[:3]) - zero
    offset = zero + mixing @ ((1 - contrast) * mean - contrast * zero)
    pixels = cv2.transform(pixels, np.c_[contrast * mixing, offset])
    if settings.gamma:
        levels = 255 * np.linspace(0, 1, 256) ** _factor(random, settings.gamma)
        pixels = cv2.LUT(pixels, levels.round().astype(np.uint8))
    if settings.lighting:
        pixels = lit_by(pixels, _factor(random, settings.lighting, (3, 3)), zero)
    if random.random() < settings.flare:
        pixels = cv2.add(pixels, flare(len(pixels), random), dtype=cv2.CV_8U)
    if settings.noise and random.random() < 0.5:
        pixels = grainy(pixels, random.uniform(0, settings.noise), random)
    if settings.blur and random.random() < 0.5:
        pixels = cv2.GaussianBlur(pixels, (0, 0), random.uniform(0.1, 1) * settings.blur)
    return pixels


def _factor(random: np.random.Generator, limit: float, shape: int | tuple[int, ...] = ()) -> np.ndarray:
    return (1 + limit) ** random.uniform(-1, 1, shape)
