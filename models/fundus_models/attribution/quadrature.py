"""Which steps Integrated Gradients takes, and what each one weighs. Nothing here imports torch.

A model's gradient changes fast along some stretches of the path and hardly at all along others, much the same
for every photograph. So a few steps that are fitted to the model do the work of twice as many general ones.
"""

from functools import cache

import numpy as np
from scipy.special import roots_sh_legendre

Weights = tuple[float, ...]
"""One for each of the full count's steps. A step that weighs nothing is not taken."""


@cache
def gauss_legendre(steps: int) -> tuple[tuple[float, ...], Weights]:
    """The steps' positions, from 0 at the baseline to 1 at the photograph, and their weights."""
    positions, weights = roots_sh_legendre(steps)
    return tuple(positions.tolist()), tuple(weights.tolist())


def every_other(steps: int) -> Weights:
    weights = np.array(gauss_legendre(steps)[1])
    weights[1::2] = 0
    return tuple((weights / weights.sum()).tolist())


def fit_weights(products: np.ndarray, count: int) -> Weights:
    """The `count` steps and weights whose map is nearest to the full count's, by least squares.

    `products` is (steps, steps): the inner products of the steps' own maps. Steps are added greedily, and
    then each is moved to its best place in turn.
    """
    steps = len(products)
    target = products @ gauss_legendre(steps)[1]
    # Where all steps give the same map, as for a linear model, the ridge keeps the system solvable.
    products = products + 1e-6 * np.diag(products).mean() * np.eye(steps)

    def solve(taken: list[int]) -> np.ndarray:
        return np.linalg.solve(products[np.ix_(taken, taken)], target[taken])

    def with_best_step(taken: list[int]) -> list[int]:
        options = [[*taken, step] for step in range(steps) if step not in taken]
        return max(options, key=lambda option: solve(option) @ target[option])

    taken: list[int] = []
    for _ in range(count):
        taken = with_best_step(taken)
    for _ in range(3 * count):
        taken = with_best_step(taken[1:])
    weights = np.zeros(steps)
    weights[taken] = solve(taken)
    return tuple(weights.tolist())
