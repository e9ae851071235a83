"""Deletion and insertion curves (Petsiuk et al. 2018), beside those of the same map moved at random."""

import numpy as np

from fundus_audit.audit.interventions import Scores

SHARES = (0, 0.02, 0.05, 0.1, 0.25, 0.5, 1)  # of the retina


def curves(
    frame: np.ndarray,
    fill: np.ndarray,
    heat: np.ndarray,
    retina: np.ndarray,
    scores: Scores,
    random: np.random.Generator,
) -> dict[str, np.ndarray]:
    """The score as the retina is replaced by `fill`, or restored, in order of `heat`.

    All are in the grader's frame. Turning and sliding the map keeps it exactly as smooth.
    """
    moved = np.roll(np.rot90(heat, int(random.integers(1, 4))), random.integers(len(heat), size=2), (0, 1))
    hidden = np.where(retina[..., None], fill, frame)
    whole, none = scores(np.stack([frame, hidden]))
    inside, row = np.flatnonzero(retina), {}
    for suffix, plane in (("", heat), ("_random", moved)):
        order = inside[np.argsort(-plane.ravel()[inside], kind="stable")]
        for name, start, end, ends in (
            ("deletion", frame, hidden, (whole, none)),
            ("insertion", hidden, frame, (none, whole)),
        ):
            steps = np.repeat(start[None], len(SHARES) - 2, axis=0)
            for step, share in zip(steps, SHARES[1:-1], strict=True):
                first = order[: round(share * len(order))]
                step.reshape(-1, 3)[first] = end.reshape(-1, 3)[first]
            row[name + suffix] = np.r_[ends[0], scores(steps), ends[1]]
    return row
