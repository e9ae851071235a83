"""Find the retina's outline.

The edge of the lit field is traced on a thumbnail and fitted by consensus, so that a notch, a clipped
top, a shadow or a caption cannot pull it. The fit is then refined on the decoded pixels.
"""

from typing import NamedTuple

import cv2
import numpy as np

from fundus_models.errors import UnusablePhotograph
from fundus_models.imaging.geometry import Circle

_THUMBNAIL = 200  # pixels on the short side
_SMALLEST = 16  # pixels on the short side
_DARKEST = 12  # grey levels between the surround and the brightest twentieth of the retina
_TOLERANCE = 1.2  # thumbnail pixels
_GOOD_SUPPORT = 0.75
_LEAST_SQUEEZE = 1.02  # one radius over the other; cameras' own apertures are rounder than this
_HALO = 0.06  # radii by which stray light can widen the traced edge

# Each row picks points spread around the edge, at irregular spacings, as shares of its length.
_TRIALS = (np.arange(48)[:, None] * 0.618 + np.linspace(0.08, 0.26, 48)[:, None] * np.arange(4)) % 1
_ANGLES = np.linspace(0, 2 * np.pi, 120, endpoint=False)
_RAYS = np.c_[np.cos(_ANGLES), np.sin(_ANGLES)]


class _Fit(NamedTuple):
    """An upright ellipse. `support` is the share of the edge on it, less the share outside it."""

    centre: np.ndarray
    radii: np.ndarray
    support: float


class Outline(NamedTuple):
    circle: Circle
    """In source pixels."""
    support: float
    """How much of the lit field's edge it follows, up to 1. At 0 it only encloses what is lit."""


def fit_outline(pixels: np.ndarray, source_size: tuple[int, int]) -> Outline:
    """That of the lit field of uint8 (h, w, 3) pixels that span the source."""
    size = np.array(pixels.shape[1::-1])
    if size.min() < _SMALLEST or size.max() > 8 * size.min():
        raise UnusablePhotograph(f"no retina found: the picture is {source_size[0]}x{source_size[1]} pixels")
    small = np.round(size * min(1, _THUMBNAIL / size.min())).astype(int)
    red, green, blue = cv2.split(cv2.resize(pixels, small.tolist(), interpolation=cv2.INTER_LINEAR))
    contrast = _contrast(cv2.max(cv2.max(red, green), blue), cv2.min(cv2.min(red, green), blue))
    if contrast is None:  # The retina fills the frame.
        width, height = source_size
        return Outline(Circle(width / 2, height / 2, float(np.hypot(width, height)) / 2), support=0)
    fit, scale = _fit_field(contrast), size / small
    radii = fit.radii * (scale.mean() if fit.radii[0] == fit.radii[1] else scale)
    centre, radii = _refine(pixels, fit.centre * scale, radii)
    if _is_round(radii):
        radii = np.full(2, radii.max())
    circle = Circle.with_radii(centre * source_size / size, radii * source_size[0] / size[0])
    return Outline(circle, fit.support)


def _contrast(brightest: np.ndarray, dimmest: np.ndarray) -> np.ndarray | None:
    """How far each pixel is from the black, grey or white surround. None if the corners show retina."""
    reach = max(2, min(brightest.shape) // 40)
    ends = (slice(reach), slice(-reach, None))
    corners = sorted((brightest[y, x].mean(), dimmest[y, x].mean()) for y in ends for x in ends)
    high, low = corners[1]  # The second darkest: a caption or glare may light two.
    if high > 24 and high - low > 16:  # coloured
        return None
    contrast = cv2.subtract(brightest, high)
    if high > 64:
        contrast = cv2.max(contrast, cv2.subtract(low, dimmest))
    contrast = cv2.medianBlur(contrast, 3)
    if contrast.max() < 3:
        raise UnusablePhotograph("no retina found: the frame is blank")
    return contrast


def _fit_field(contrast: np.ndarray) -> _Fit:
    sample = np.sort(contrast[::3, ::3], axis=None)
    if (bright := int(sample[-max(1, len(sample) // 40)])) < _DARKEST:
        raise UnusablePhotograph(f"too dark: the retina is only {bright} of 255 levels from its surround")
    fit = _trace(contrast, bright)
    if fit and _holds_the_light(fit, contrast[::3, ::3] > 0.3 * bright):
        return fit
    # No round edge, as in a montage, a patchy photograph or an ultra-widefield one: take in all that is lit.
    centre, radius = cv2.minEnclosingCircle(cv2.findNonZero((contrast > 2).view(np.uint8)))
    return _Fit(np.add(centre, 0.5), np.full(2, radius + 0.5), 0)


def _holds_the_light(fit: _Fit, lit: np.ndarray) -> bool:
    """`lit` has every third pixel. Captions and glare are small beside a retina, and a lit room is not."""
    x, y = ((3 * np.arange(n) - at) / r for n, at, r in zip(lit.shape[::-1], *fit[:2], strict=True))
    inside = x**2 + y[:, None] ** 2 < 1.1
    return bool(np.count_nonzero(lit & ~inside) < 0.4 * np.count_nonzero(inside))


def _trace(contrast: np.ndarray, bright: int) -> _Fit | None:
    """Try several thresholds: glare lights some photographs' surround, and shadow hides others' edge."""
    edges, circles = [], []
    for threshold in (max(3, 0.1 * bright), 0.3 * bright, 0.04 * bright, 1):
        if len(edge := _edge(contrast > threshold)) >= 12:
            # The faintest outline may be a halo around the field, so it has to fit much better.
            halo = 0.3 if threshold < 0.1 * bright else 0
            edges.append((edge, halo))
            circle = _consensus(edge, ellipse=False)
            circles.append(circle._replace(support=circle.support - halo))
            if circles[-1].support >= _GOOD_SUPPORT:
                return circles[-1]
    if not edges:
        return None
    circle = max(circles, key=lambda fit: fit.support)
    ellipses = [(_consensus(edge, ellipse=True), halo) for edge, halo in edges]
    ellipse, _ = max(ellipses, key=lambda each: each[0].support - each[1])
    if ellipse.support > max(circle.support + 0.15, _GOOD_SUPPORT):
        return ellipse
    return circle if circle.support > 0.25 else None


def _edge(lit: np.ndarray) -> np.ndarray:
    """Up to 200 (x, y) points around the largest lit patch, leaving out where it is cut off."""
    contours, _ = cv2.findContours(lit.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    if not contours:
        return np.empty((0, 2))
    edge = max(contours, key=cv2.contourArea)[:, 0]
    curved = ((edge > 0) & (edge < np.subtract(lit.shape[::-1], 1))).all(axis=1)
    for along in edge.T:  # A shutter's shadow, or padding, cuts the field off in a straight line.
        for side in (along <= along.min() + 2, along >= along.max() - 2):
            if side.mean() > 0.12:
                curved &= ~side
    edge = edge[curved]
    return edge[:: len(edge) // 200 + 1] + 0.5


def _consensus(edge: np.ndarray, ellipse: bool) -> _Fit:
    trials = edge[(_TRIALS * len(edge)).astype(int)]
    centres, radii = _through(trials, np.ones(trials.shape[:2]), ellipse)
    for _ in range(2):  # The best trial, then the same refitted to all the points that agree with it.
        offsets = (edge - centres[:, None]) / radii[:, None]
        beyond = (np.hypot(offsets[..., 0], offsets[..., 1]) - 1) * radii.mean(axis=1, keepdims=True)
        agree = np.abs(beyond) < _TOLERANCE
        support = agree.mean(axis=1) - (beyond > 2 * _TOLERANCE).mean(axis=1)
        # A straight edge fits a huge circle.
        support[(radii.max(axis=1) > np.ptp(edge, axis=0).max()) | ~np.isfinite(radii).all(axis=1)] = -1
        best = support.argmax()
        fit = _Fit(centres[best], radii[best] + 0.5, float(support[best]))
        centres, radii = _through(edge[None], agree[None, best], ellipse)
    return fit


def _through(points: np.ndarray, weights: np.ndarray, ellipse: bool) -> tuple[np.ndarray, np.ndarray]:
    """Least-squares centres and radii, each (n, 2), for (n, points, 2) sets: x² + ky² = ax + by + c."""
    x, y = points[..., 0], points[..., 1]
    unknowns = 4 if ellipse else 3
    terms = np.stack([x, y, np.ones_like(x), -(y**2)][:unknowns], axis=1) * weights[:, None]
    target = x**2 if ellipse else x**2 + y**2
    normal = terms @ terms.mT + 1e-6 * np.eye(unknowns)
    a, b, c, *rest = np.linalg.solve(normal, terms @ (target * weights)[..., None])[..., 0].T
    k = rest[0].clip(0.2, 5) if ellipse else 1
    width = np.sqrt(np.maximum(c + a**2 / 4 + b**2 / (4 * k), 1e-6))
    return np.c_[a / 2, b / (2 * k)], np.c_[width, width / np.sqrt(k)]


def _refine(pixels: np.ndarray, centre: np.ndarray, radii: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Move the outline to where brightness falls fastest, which does not depend on a threshold."""
    margin = max(0.025, 2.5 / radii.min())
    steps = np.linspace(1 - margin - _HALO, 1 + margin, 45)
    where = (centre + steps[:, None] * (_RAYS * radii)[:, None] - 0.5).astype(np.float32)
    on_frame = ((where[:, -1] >= 0) & (where[:, -1] <= np.subtract(pixels.shape[1::-1], 1))).all(axis=1)
    profiles = cv2.remap(pixels, where, None, cv2.INTER_LINEAR).astype(np.float32) @ np.ones(3, np.float32)
    drop = profiles[:, :1] - profiles[:, -1:]  # negative against a white surround
    falls = np.maximum(-np.diff(profiles, axis=1) * np.sign(drop), 0) ** 4
    clear = on_frame & (np.abs(drop[:, 0]) > 12)
    if clear.sum() < 30:
        return centre, radii
    reach = falls[clear] @ ((steps[1:] + steps[:-1]) / 2) / falls[clear].sum(axis=1)
    points, weights = _RAYS[clear] * reach[:, None], 1 / (1 + ((reach - np.median(reach)) / 0.01) ** 2)
    fit = _reweighted(points, weights, ellipse=False)
    if fit.support < _GOOD_SUPPORT:  # A squeeze of a few percent does not show on the thumbnail.
        ellipse = _reweighted(points, weights, ellipse=True)
        if ellipse.support > max(fit.support + 0.15, 0.6) and not _is_round(ellipse.radii * radii):
            fit = ellipse
    if np.hypot(*fit.centre) + np.abs(fit.radii - 1).max() > margin + _HALO:
        return centre, radii
    return centre + fit.centre * radii, radii * fit.radii


def _reweighted(points: np.ndarray, weights: np.ndarray, ellipse: bool) -> _Fit:
    """For (n, 2) points near the unit circle. Those that lie off one fit count for less in the next."""
    for _ in range(3):
        (centre,), (radii,) = _through(points[None], weights[None], ellipse)
        beyond = np.hypot(*((points - centre) * (radii[0] / radii)).T) - radii[0]
        weights = 1 / (1 + (beyond / 0.004) ** 2)
    return _Fit(centre, radii, float(weights.mean()))


def _is_round(radii: np.ndarray) -> bool:
    return radii.max() < _LEAST_SQUEEZE * radii.min()
