"""Changes to a whole photograph: its colour, light, focus, grain and file."""

import cv2
import numpy as np

from fundus_models.camera.shot import USUAL_DETAIL, Shot

_FRINGE = -0.01  # radii; a gain also takes the soft edge just beyond the outline
_TILE = 251  # pixels


def tint(shot: Shot, green: float = 0, blue: float = 0) -> Shot:
    """Add these shares of the red channel to the others. A gain would do nothing to a blue that is black."""
    mixing = np.array([[1, 0, 0], [green, 1, 0], [blue, 0, 1]])
    return shot.with_retina(cv2.transform(shot.pixels, mixing), _FRINGE)


def expose(shot: Shot, gain: float) -> Shot:
    """Highlights roll off as a sensor's tone curve makes them, and are not cut flat."""
    levels = np.linspace(0, 1, 256)
    curve = gain * levels / np.power(1 + (gain**4 - 1) * levels**4, 0.25) if gain > 1 else gain * levels
    return shot.with_retina(cv2.LUT(shot.pixels, (255 * curve).round().astype(np.uint8)), _FRINGE)


def shade(shot: Shot, tilt: float = 0, angle: float = 0, vignette: float = 0) -> Shot:
    """Uneven light. The log of its gain rises by `tilt` a radius towards `angle`, and falls to the rim."""
    x, y = shot.grid(8)
    slope = tilt * (x * np.cos(angle) + y * np.sin(angle))
    gain = np.exp(slope - vignette * (np.minimum(x**2 + y**2, 1) - 0.5))
    return shot.with_retina(lit_by(shot.pixels, gain), _FRINGE)


def lit_by(pixels: np.ndarray, gain: np.ndarray, zero: int = 0) -> np.ndarray:
    """uint8 (h, w, 3) pixels times a smooth (rows, columns) gain that spans them. Level `zero` stays."""
    field = cv2.resize(gain.astype(np.float32), pixels.shape[1::-1], interpolation=cv2.INTER_CUBIC)
    field = cv2.merge([field] * 3)
    if not zero:
        return cv2.multiply(pixels, field, dtype=cv2.CV_8U)
    return cv2.add(pixels * field, zero * (1 - field), dtype=cv2.CV_8U)


def defocus(shot: Shot, sigma: float) -> Shot:
    """A Gaussian of `sigma` radii. The camera's own aperture stays sharp, as it does in a real blur."""
    return shot.with_retina(cv2.GaussianBlur(shot.pixels, (0, 0), sigma * shot.circle.radius), 2 * sigma)


def sharpen(shot: Shot, sigma: float, amount: float) -> Shot:
    """The unsharp mask that camera software applies."""
    return shot.showing(cv2.addWeighted(shot.pixels, 1 + amount, defocus(shot, sigma).pixels, -amount, 0))


def add_noise(shot: Shot, share: float, random: np.random.Generator) -> Shot:
    """Grain whose standard deviation, at the usual detail, is this share of the mean green level."""
    levels = share * shot.mean[1] * 2 * shot.circle.radius / USUAL_DETAIL
    return shot.with_retina(grainy(shot.pixels, levels, random))


def grainy(pixels: np.ndarray, levels: float, random: np.random.Generator) -> np.ndarray:
    return cv2.add(pixels, grain(pixels.shape, levels, random), dtype=cv2.CV_8U)


def grain(shape: tuple[int, ...], levels: float, random: np.random.Generator) -> np.ndarray:
    """int16 Gaussian noise, (h, w, channels). One tile repeats, since drawing it all is the slowest edit."""
    tile = np.rint(levels * random.standard_normal((*np.minimum(shape[:2], _TILE), shape[2]), np.float32))
    below, beside = np.subtract(shape[:2], tile.shape[:2])
    return cv2.copyMakeBorder(tile.astype(np.int16), 0, below, 0, beside, cv2.BORDER_WRAP)


def denoise(shot: Shot) -> Shot:
    """Camera software's noise reduction, which smooths what is no stronger than the grain."""
    return shot.with_retina(cv2.bilateralFilter(shot.pixels, 5, 6 * shot.grain, 1))


def compress(shot: Shot, quality: int) -> Shot:
    file = cv2.imencode(
        ".jpg", cv2.cvtColor(shot.pixels, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, quality]
    )
    return shot.showing(cv2.imdecode(file[1], cv2.IMREAD_COLOR_RGB))
