"""Small things that a network mistakes for lesions, painted at random for training.

Lengths are in retina radii. Each shape is a float32 square in 0..1, and is stamped into a `Canvas`.
"""

from collections.abc import Callable

import cv2
import numpy as np

from fundus_models.camera.shot import Shot

Random = np.random.Generator


class Canvas:
    """A copy of a shot to paint on. `reflections` is uint8 (h, w) coverage of the stray light added."""

    def __init__(self, shot: Shot, random: Random) -> None:
        self.shot, self.random = shot, random
        self.pixels = shot.pixels.copy()
        self.reflections = np.zeros_like(shot.field)
        self.mean = shot.mean.astype(np.float32)

    def place(self, nearest: float = 0, farthest: float = 1) -> np.ndarray:
        """A point (x, y), drawn evenly from the ring between these distances from the centre."""
        angle, distance = self.random.uniform((0, nearest**2), (2 * np.pi, farthest**2))
        return np.sqrt(distance) * np.array([np.cos(angle), np.sin(angle)])

    def between(self, least: float, most: float) -> float:
        """Drawn evenly on a log scale, so small values are the commoner."""
        return float(np.exp(self.random.uniform(np.log(least), np.log(most))))

    def grid(self, reach: float) -> tuple[np.ndarray, np.ndarray]:
        """The two float32 coordinates of a square that extends `reach` each way, turned at random."""
        half, angle = int(reach * self.shot.circle.radius) + 2, self.random.uniform(0, 2 * np.pi)
        steps = np.arange(-half, half + 1, dtype=np.float32) / float(self.shot.circle.radius)
        cosine, sine = float(np.cos(angle)), float(np.sin(angle))
        return cosine * steps + sine * steps[:, None], cosine * steps[:, None] - sine * steps

    def spot(self, radius: float, softness: float, length: float = 1, bar: bool = False) -> np.ndarray:
        """An ellipse or a bar, `length` times as long as wide, whose edge fades over `softness` radii."""
        along, across = self.grid(radius * length * (1.2 + softness))
        along, across = (along / (radius * length)) ** 2, (across / radius) ** 2
        distance = np.sqrt(np.sqrt(along**2 + across**2) if bar else along + across)
        ramp = ((1 + softness - distance) / (2 * softness)).clip(0, 1)
        return ramp * ramp * (3 - 2 * ramp)

    def texture(self, side: int, grain: float, length: float = 1) -> np.ndarray:
        """Smooth noise of about unit variance, in streaks `length` times as long as the `grain`."""
        cells = np.ceil(side / self.shot.circle.radius / grain / np.array([1, length])).astype(int) + 1
        noise = self.random.standard_normal(cells, np.float32)
        turn = cv2.getRotationMatrix2D((side / 2, side / 2), self.random.uniform(0, 180), 1)
        smooth = cv2.resize(noise, (side, side), interpolation=cv2.INTER_CUBIC)
        return cv2.warpAffine(smooth, turn, (side, side), borderMode=cv2.BORDER_REFLECT)

    def multiply(self, at: np.ndarray, shape: np.ndarray, change: np.ndarray) -> None:
        """Where the shape is 1, each channel gains the share `change` of its own level."""
        window, shape = self._clipped(at, shape)
        self.pixels[window] = (self.pixels[window] * (1 + shape[..., None] * np.float32(change)) + 0.5).clip(
            0, 255
        )

    def add(self, at: np.ndarray, shape: np.ndarray, light: np.ndarray, stray: bool = True) -> None:
        """`light` is in units of the retina's mean green."""
        window, shape = self._clipped(at, shape)
        added = shape[..., None] * np.float32(light * self.mean[1])
        self.pixels[window] = (self.pixels[window] + added + 0.5).clip(0, 255)
        if stray:
            self.reflections[window][shape > 0.3] = 255

    def _clipped(self, at: np.ndarray, shape: np.ndarray) -> tuple[tuple[slice, slice], np.ndarray]:
        """The canvas's rows and columns under a shape, and the part of it that falls on the retina."""
        x, y, radius, _ = self.shot.circle
        corner = np.round((x, y) + at * radius).astype(int) - len(shape) // 2
        start, stop = corner.clip(0, self.shot.size), (corner + len(shape)).clip(0, self.shot.size)
        window = np.s_[start[1] : stop[1], start[0] : stop[0]]
        (left, top), (width, height) = (start - corner).clip(0), stop - start
        return window, shape[top : top + height, left : left + width] * self.shot.field[window]


def _flash(canvas: Canvas, least: float, most: float) -> np.ndarray:
    """The colour of stray light, from a warm white to blue."""
    warmth = canvas.random.uniform(-0.7, 0.5)
    return canvas.between(least, most) * np.exp(
        warmth * np.array([1, 0, -1]) + canvas.random.normal(0, 0.1, 3)
    )


def _orbs(canvas: Canvas) -> None:
    """Specks on the lens, out of focus. Some come in strings, with a bright edge or a dark centre."""
    random = canvas.random
    for _ in range(random.integers(1, 6)):
        at, radius, light = canvas.place(), canvas.between(0.012, 0.08), _flash(canvas, 0.06, 0.8)
        shape = canvas.spot(radius, canvas.between(0.08, 0.9), random.uniform(1, 1.25))
        if random.random() < 0.4:
            inner = cv2.erode(shape, None, iterations=int(len(shape) * random.uniform(0.03, 0.25)) + 1)
            shape = shape - random.uniform(0.2, 0.6) * cv2.blur(inner, (3, 3))
        for _ in range(random.choice([1, 1, 1, 2, 4])):
            canvas.add(at, shape, light * random.uniform(0.7, 1.2))
            at = at + random.normal(0, radius, 2)


def _glints(canvas: Canvas) -> None:
    """Sharp reflections: points, bars, and the arcs that the objective throws."""
    random = canvas.random
    for _ in range(random.integers(1, 5)):
        point = canvas.spot(canvas.between(0.003, 0.014), random.uniform(0.3, 0.9), canvas.between(1, 2.2))
        canvas.add(canvas.place(), point, _flash(canvas, 0.15, 1.2) * (0.85, 1, 1.2))
    if random.random() < 0.4:
        bar = canvas.spot(
            canvas.between(0.012, 0.04), random.uniform(0.15, 0.6), random.uniform(1.5, 4), True
        )
        canvas.add(canvas.place(), bar, _flash(canvas, 0.1, 1.2))
    if random.random() < 0.5:
        radius = canvas.between(0.02, 0.07)
        along, across = canvas.grid(1.6 * radius)
        distance = np.sqrt(along**2 + across**2) + 1e-6
        ring = np.exp(-np.minimum(((distance / radius - 1) / random.uniform(0.07, 0.25)) ** 2, 30))
        side = np.abs(along) if random.random() < 0.6 else along.clip(0)
        arcs = ring * (side / distance) ** random.uniform(0, 4)
        canvas.add(canvas.place(0, 0.7), arcs, _flash(canvas, 0.15, 1) * (0.7, 1, 1.3))


def _lashes(canvas: Canvas) -> None:
    """Lit eyelashes and tears, as a row of smears along the edge."""
    random, at = canvas.random, canvas.place(0.82, 1)
    light, tangent = _flash(canvas, 0.15, 1.2), np.array([-at[1], at[0]])
    smear = canvas.spot(canvas.between(0.008, 0.05), random.uniform(0.4, 0.9), random.uniform(1, 3.5))
    for _ in range(random.integers(1, 7)):
        offset = random.normal(0, 0.12) * tangent + random.normal(0, 0.03, 2)
        canvas.add(at + offset, smear, light * random.uniform(0.4, 1))


def _dust(canvas: Canvas) -> None:
    """Dust dims red about as much as green. Blood does not, which is how a network can tell them apart."""
    random = canvas.random
    for _ in range(random.integers(2, 20)):
        shape = canvas.spot(canvas.between(0.004, 0.024), random.uniform(0.35, 0.95), canvas.between(1, 1.6))
        colour = random.uniform((0.8, 1, 0.9), (1.15, 1, 1.4))
        canvas.multiply(canvas.place(), shape, -canvas.between(0.04, 0.4) * colour)


def _drusen(canvas: Canvas) -> None:
    """Round, soft and faint, where hard exudates are ragged and sharp."""
    random, centre = canvas.random, canvas.place(0, 0.8)
    spread, size = canvas.between(0.04, 0.35), canvas.between(0.004, 0.012)
    change = canvas.between(0.07, 0.25) * random.uniform((0.5, 1, 0.3), (0.9, 1, 1.1))
    for _ in range(round(canvas.between(2, 50))):
        shape = canvas.spot(size * canvas.between(0.6, 1.7), random.uniform(0.6, 1), random.uniform(1, 1.3))
        canvas.multiply(centre + random.normal(0, spread, 2), shape, change * random.uniform(0.4, 1.1))


def _sheen(canvas: Canvas) -> None:
    """The wet gleam of a young retina, in pale wisps."""
    random = canvas.random
    for _ in range(random.integers(1, 5)):
        patch = canvas.spot(canvas.between(0.02, 0.08), 0.7, random.uniform(1, 2.2))
        wisps = canvas.texture(len(patch), canvas.between(0.004, 0.016), random.uniform(1.5, 6))
        wisps += 0.6 * canvas.texture(len(patch), 0.004)
        shape = (patch * (wisps + random.uniform(-0.3, 0.8)) / 1.5).clip(0, 1)
        light = canvas.between(0.1, 0.45) * random.uniform((0.5, 1, 0.9), (1, 1, 1.4))
        canvas.add(canvas.place(0, 0.75), shape, light, stray=False)


_KINDS: tuple[Callable[[Canvas], None], ...] = (_drusen, _sheen, _orbs, _glints, _lashes, _dust)


def add_blemishes(shot: Shot, times: float, random: Random) -> tuple[Shot, np.ndarray]:
    """Each kind `times` over, on average. Also returns the uint8 (h, w) coverage of the reflections."""
    canvas = Canvas(shot, random)
    for paint in _KINDS:
        for _ in range(int(times + random.random())):
            paint(canvas)
    return shot.showing(canvas.pixels), canvas.reflections
