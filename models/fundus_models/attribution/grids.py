"""The ways in which a layer's output may hold grids of cells that lie over the image."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import isqrt, prod

import torch

MOST_EXTRA_TOKENS = 16  # class, register and distillation tokens

# The order that gives (images, cells..., channels), the commonest first.
CONVOLUTIONAL = (0, 2, 3, 1)
_AXES: dict[int, list[tuple[int, ...]]] = {
    4: [CONVOLUTIONAL, (0, 1, 2, 3)],
    3: [(0, 1, 2), (1, 0, 2), (0, 2, 1)],
}
_MOST_VIEWS = 32


@dataclass(frozen=True)
class Layout:
    """`height` x `width` cells in rows, from the place `start` among each image's cells or tokens."""

    axes: tuple[int, ...]
    start: int
    height: int
    width: int

    def tokens(self, features: torch.Tensor) -> torch.Tensor:
        """(images, cells and extra tokens, channels)."""
        return features.permute(self.axes).flatten(1, -2)

    def grid(self, features: torch.Tensor) -> torch.Tensor:
        """(images, channels, height, width)."""
        cells = self.tokens(features)[:, self.start : self.start + self.height * self.width]
        return cells.unflatten(1, (self.height, self.width)).permute(0, 3, 1, 2)


def possible_layouts(shape: tuple[int, ...], frame: tuple[int, ...]) -> list[list[Layout]]:
    """For the output's `shape` on one (h, w) frame. Layouts in one inner list share their `axes`."""
    groups = []
    for axes in _AXES.get(len(shape), []):
        views, *cells, _ = (shape[axis] for axis in axes)
        if len(cells) == 2:
            fitting = [Layout(axes, 0, *cells)] if _has_the_shape_of(frame, *cells) else []
        else:
            fitting = list(_among_tokens(axes, cells[0], frame))
        if fitting and views <= _MOST_VIEWS:
            groups.append(fitting)
    return groups


def _among_tokens(axes: tuple[int, ...], tokens: int, frame: tuple[int, ...]) -> Iterator[Layout]:
    """The count alone is ambiguous: 9 tokens may be 3 x 3, or 2 x 2 with 5 more before or after them."""
    longest = isqrt(tokens * max(frame) // min(frame)) + 1
    sizes = [
        (height, width)
        for height in range(2, longest + 1)
        for width in range(max(2, (tokens - MOST_EXTRA_TOKENS) // height), tokens // height + 1)
        if tokens - height * width <= MOST_EXTRA_TOKENS and _has_the_shape_of(frame, height, width)
    ]
    for height, width in sorted(sizes, key=prod, reverse=True):
        for start in sorted({tokens - height * width, 0}, reverse=True):
            yield Layout(axes, start, height, width)


def _has_the_shape_of(frame: tuple[int, ...], height: int, width: int) -> bool:
    """The frame's, turned or not, or a square to which the network has resized it.

    Convolutions without padding take as many cells from the short side as from the long one.
    """
    short, long = sorted((height, width))
    stretch = max(frame) / min(frame)
    return short > 1 and (short == long or (stretch > 1 and abs(long - short * stretch) <= 3 * stretch))
