"""Stream batches of photographs through Ray Data: decoded on CPUs, then worked on by a pool of actors."""

import logging
import pickle
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import cv2
import ray
import ray.data

from fundus_audit.resources import WorkerPlan

Batch = TypeVar("Batch")
Decoded = TypeVar("Decoded")
Result = TypeVar("Result")

# A row is one pickled batch. Ray Data would otherwise turn arrays and records into Arrow columns and back.
Row = dict[str, bytes]


def batched(items: Sequence[Batch], plan: WorkerPlan, most: int = 16) -> list[Sequence[Batch]]:
    """Batches small enough that the workers of a short job finish together."""
    size = max(1, min(most, len(items) // (8 * plan.workers)))
    return [items[start : start + size] for start in range(0, len(items), size)]


def stream(
    batches: Sequence[Batch],
    decode: Callable[[Batch], Decoded],
    make_worker: Callable[[], Callable[[Decoded], Result]],
    plan: WorkerPlan,
) -> Iterator[Result]:
    """Yield each batch's result as it is ready, in any order. Each actor calls `make_worker` once.

    Results come back to the driver, so workers need no access to the output folder.
    """
    if not batches:
        return
    _configure()
    rows = ray.data.from_items([{"item": pickle.dumps(b)} for b in batches], override_num_blocks=len(batches))
    # With no GPU to keep busy, each actor decodes for itself, which saves copying pixels between processes.
    if plan.gpus:
        rows = rows.map(_decode_row, fn_args=(decode,), num_cpus=0.99)
    rows = rows.map_batches(
        _Actor,
        fn_constructor_args=(ray.put(make_worker), None if plan.gpus else decode, plan.threads),
        batch_size=1,
        compute=ray.data.ActorPoolStrategy(size=min(plan.workers, len(batches))),
        num_cpus=0 if plan.gpus else plan.threads,
        num_gpus=plan.gpus,
        max_restarts=3,
        max_task_retries=3,
    )
    for block in rows.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
        yield from map(pickle.loads, block["item"].to_pylist())


def _configure() -> None:
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = False
    context.print_on_execution_start = False
    logging.getLogger("ray.data").setLevel(logging.ERROR)


def _decode_row(row: Row, decode: Callable) -> Row:
    cv2.setNumThreads(1)
    return {"item": pickle.dumps(decode(pickle.loads(row["item"])))}


class _Actor:
    def __init__(self, make_worker: ray.ObjectRef, decode: Callable | None, threads: int) -> None:
        import torch  # decode tasks load this module too, and start seconds sooner without torch

        torch.set_num_threads(threads)
        cv2.setNumThreads(threads)
        self.decode = decode
        self.work = ray.get(make_worker)()

    def __call__(self, rows: dict[str, Any]) -> dict[str, list[bytes]]:
        items = map(pickle.loads, rows["item"])
        return {"item": [pickle.dumps(self.work(self.decode(i) if self.decode else i)) for i in items]}
