"""The three stages of a job. Wherever they run, one item's fault becomes that item's result."""

import errno
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from fundus_models.errors import InputError, UnusablePhotograph

DISK_FULL = "the disk is full. Free some space, and run the same command again to resume."

Infer = Callable[[list], list]


class Stages(NamedTuple):
    prepare: Callable[[Any], tuple[Any, Any]]
    """On any core: from an item to the networks' inputs, and whatever else `score` needs."""
    load: Callable[[str], Infer]
    """Once a worker, given its device. The result maps a batch of inputs to their outputs."""
    score: Callable[[Any, Any], Any]
    """On any core: from what `prepare` set aside, and the outputs, to the item's result."""
    largest_batch: int = 16

    def batch_size(self, items: int, workers: int) -> int:
        """Small batches let the workers of a short job finish together."""
        return max(1, min(self.largest_batch, items // (12 * workers)))


@dataclass(frozen=True)
class Failure:
    """Takes the place of an item's inputs, outputs or result. A `fatal` one is no fault of the item's."""

    reason: str
    fatal: bool = False
    quality: float | None = None


def prepare_each(prepare: Callable, items: Sequence) -> tuple[list, list]:
    """The items' inputs, and what is set aside for `score_each`."""
    prepared = [_attempt(prepare, item) for item in items]
    pairs = [(each, None) if isinstance(each, Failure) else each for each in prepared]
    return [inputs for inputs, _ in pairs], [aside for _, aside in pairs]


def infer_each(infer: Infer, inputs: Sequence) -> list:
    """If a batch fails, its items are tried alone."""
    usable = [each for each in inputs if not isinstance(each, Failure)]
    outputs = _attempt(infer, usable)
    if isinstance(outputs, Failure):
        outputs = [outputs] if len(usable) == 1 else [infer_each(infer, [each])[0] for each in usable]
    remaining = iter(outputs)
    return [each if isinstance(each, Failure) else next(remaining) for each in inputs]


def score_each(score: Callable, asides: Sequence, outputs: Sequence) -> list:
    return [
        each if isinstance(each, Failure) else _attempt(score, aside, each)
        for aside, each in zip(asides, outputs, strict=True)
    ]


def stop_if_fatal(result: object) -> None:
    if isinstance(result, Failure) and result.fatal:
        raise InputError(result.reason)


def is_disk_full(error: Exception) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def _attempt(work: Callable, *arguments: object) -> Any:
    try:
        return work(*arguments)
    except InputError as error:
        return Failure(str(error), fatal=not isinstance(error, UnusablePhotograph))
    except Exception as error:
        if is_disk_full(error):
            return Failure(DISK_FULL, fatal=True)
        return Failure(f"{type(error).__name__}: {error}")
