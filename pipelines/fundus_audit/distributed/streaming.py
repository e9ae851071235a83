"""Stream photographs through Ray Data: decoded on CPUs, then worked on by a pool of actors."""

import gc
import logging
import pickle
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, TypeVar

import cv2
import ray
import ray.data
from ray.exceptions import RayActorError, WorkerCrashedError

from fundus_audit.resources import WorkerPlan
from fundus_models.errors import InputError

Item = TypeVar("Item")
Decoded = TypeVar("Decoded")
Result = TypeVar("Result")

_LARGEST_BATCH = 32
_WINDOW = 4000  # batches handed to Ray at once, which bounds the driver's memory
_CRASHES = (RayActorError, WorkerCrashedError)


def stream(
    items: Sequence[Item],
    decode: Callable[[Sequence[Item]], Decoded],
    make_worker: Callable[[], Callable[[Decoded], Result]],
    plan: WorkerPlan,
    crashed: Callable[[Item], Result],
    on_pace: Callable[[Any], None] | None = None,
) -> Iterator[Result]:
    """Yield one result per batch of items, in order. Each actor calls `make_worker` once.

    Results come back to the driver, so workers need no access to the output folder. An item that kills
    its process is found by trying the suspects alone, and gets the result `crashed(item)`.
    `on_pace` is given one worker's `pace()` before any result.
    """
    _configure()
    # Small batches let the workers of a short job finish together.
    size = max(1, min(_LARGEST_BATCH, len(items) // (12 * plan.workers)))
    batches = [items[start : start + size] for start in range(0, len(items), size)]
    done = 0
    crashed_at = None
    while done < len(batches):
        try:
            # An empty batch asks a worker for its pace.
            results = _through_pool(
                [[]] * bool(on_pace) + batches[done : done + _WINDOW], decode, make_worker, plan
            )
            if on_pace:
                on_pace(_unpack(next(results)))
                on_pace = None
            for result in results:
                yield _unpack(result)
                done += 1
            continue
        except _CRASHES:
            pass
        gc.collect()  # The pool's surviving actors keep their cores and GPUs until nothing refers to them.
        if crashed_at != done:  # Most deaths are a machine's fault, and a fresh pool gets past them.
            print("A worker died. Starting the workers again.", flush=True)
            crashed_at = done
            continue
        suspects = batches[done : done + 2 * plan.workers]
        print("A worker keeps crashing. Trying its photographs one at a time.", flush=True)
        yield from _one_by_one(
            [item for batch in suspects for item in batch], decode, make_worker, plan, crashed
        )
        done += len(suspects)


def _through_pool(
    batches: Sequence, decode: Callable, make_worker: Callable, plan: WorkerPlan
) -> Iterator[bytes]:
    # A row is one pickled batch. Ray Data would otherwise turn records and arrays into Arrow and back.
    rows = ray.data.from_items([{"item": pickle.dumps(b)} for b in batches], override_num_blocks=len(batches))
    # With no GPU to keep busy, each actor decodes for itself, which saves copying pixels between processes.
    if plan.gpus:
        rows = rows.map(_decode_row, fn_args=(decode,), num_cpus=1, max_retries=2)
    rows = rows.map_batches(
        _Actor,
        fn_constructor_args=(make_worker, None if plan.gpus else decode, plan),
        batch_size=1,
        compute=ray.data.ActorPoolStrategy(size=min(plan.workers, len(batches))),
        max_restarts=0,
        **_reservation(plan),
    )
    for block in rows.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
        yield from block["item"].to_pylist()


def _one_by_one(
    items: Sequence, decode: Callable, make_worker: Callable, plan: WorkerPlan, crashed: Callable
) -> Iterator:
    actor = None
    for item in items:
        if actor is None:
            actor = ray.remote(_Actor).options(**_reservation(plan)).remote(make_worker, decode, plan)
            ray.get(actor.load.remote())  # a crash here is no photograph's fault, and stops the job
        try:
            yield _unpack(ray.get(actor.__call__.remote({"item": [pickle.dumps([item])]}))["item"][0])
        except _CRASHES:
            actor = None
            yield crashed(item)


def _reservation(plan: WorkerPlan) -> dict[str, float]:
    """A GPU actor reserves no core, so that decoding can go on however few there are."""
    return {"num_cpus": 0 if plan.gpus else plan.threads, "num_gpus": plan.gpus}


def _configure() -> None:
    context = ray.data.DataContext.get_current()
    context.execution_options.preserve_order = True
    context.enable_progress_bars = False
    context.print_on_execution_start = False
    # Ray has no other way yet to stop a photograph that crashes its actor from being retried for ever.
    warnings.filterwarnings("ignore", "`ray_remote_args` is deprecated")
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)


def _unpack(result: bytes) -> Any:
    value = pickle.loads(result)
    if isinstance(value, InputError):
        raise value
    return value


def _decode_row(row: dict[str, bytes], decode: Callable) -> dict[str, bytes]:
    cv2.setNumThreads(1)
    return {"item": pickle.dumps(decode(pickle.loads(row["item"])))}


class _Actor:
    def __init__(self, make_worker: Callable, decode: Callable | None, plan: WorkerPlan) -> None:
        import torch  # decode tasks load this module too, and start seconds sooner without torch

        torch.set_num_threads(plan.threads)
        cv2.setNumThreads(plan.threads)
        self.make_worker, self.decode = make_worker, decode

    @cached_property
    def work(self) -> Any:
        return self.make_worker()

    def load(self) -> bool:
        return callable(self.work)

    def __call__(self, rows: dict[str, Any]) -> dict[str, list[bytes]]:
        try:
            results = [self._result(pickle.loads(item)) for item in rows["item"]]
        except InputError as error:
            results = [error]  # raised again in the driver, free of Ray's tracebacks
        return {"item": [pickle.dumps(result) for result in results]}

    def _result(self, batch: Any) -> Any:
        if batch == []:
            return self.work.pace()
        return self.work(self.decode(batch) if self.decode else batch)
