"""Take every photograph of a run through the cluster and into its tables, resuming where it stopped."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from fundus_audit.quality import FILTERED
from fundus_audit.resources import Resources
from fundus_audit.runs.decoding import Assignment, Decoded
from fundus_audit.runs.folder import RunFolder
from fundus_audit.runs.parts import Parts
from fundus_audit.runs.progress import Progress
from fundus_audit.runs.tables import Rows, Tables
from fundus_models.errors import InputError

CRASHED = "it crashed the process that worked on it"

Worker = Callable[[list[Decoded]], Tables]


def fill_tables(
    run: RunFolder,
    names: Sequence[str],
    assignments: Sequence[Assignment],
    decode: Callable[[Sequence[Assignment]], list[Decoded]],
    make_worker: Callable[[], Worker],
    resources: Resources,
    forecast: Callable[[Sequence[Assignment], int, Any], None] | None = None,
) -> None:
    """Write images.parquet and the tables in `names`. A finished run starts no cluster.

    `forecast` prints an estimate from what is left, the number of workers, and one worker's `pace()`.
    """
    parts = Parts(run.path)
    if parts.joined:
        print("Every photograph is already done.")
        return
    done = parts.count()
    if done:
        print(f"Resuming after {done:,} photographs.", flush=True)
    if done < len(assignments):
        from fundus_audit.distributed.capacity import plan_workers
        from fundus_audit.distributed.session import ray_session
        from fundus_audit.distributed.streaming import stream

        with ray_session():
            plan = plan_workers(resources)
            print(f"Starting {plan} on {len(assignments) - done:,} photographs.", flush=True)
            progress = Progress(len(assignments), done)
            left = assignments[done:]
            on_pace = partial(forecast, left, plan.workers) if forecast else None
            for tables in stream(left, decode, make_worker, plan, _crashed, on_pace):
                parts.add(tables)
                progress.advance(len(tables["images"]))
    parts.join(names)


def check_failures(run: RunFolder, most: float) -> None:
    """Say how many photographs failed. More than the share `most` is an error."""
    images = run.table("images", columns=["image_id", "status", "reason"])
    filtered = images.reason.fillna("").str.startswith(FILTERED)
    failed = images[(images.status == "failed") & ~filtered]
    if filtered.any():
        print(f"The quality filter left out {filtered.sum():,} of {len(images):,} photographs.")
    if filtered.all():
        raise InputError("No photograph passed the quality filter. Lower --min-quality.")
    if failed.empty:
        return
    message = (
        f"{len(failed):,} of {len(images):,} photographs failed, such as {failed.image_id.iloc[0]}: "
        f"{failed.reason.iloc[0]}. images.parquet gives each reason."
    )
    if len(failed) > most * len(images):
        raise InputError(f"{message} Mend them, or raise --max-failed above {most:g}.")
    print(message)


def _crashed(assignment: Assignment) -> Tables:
    rows = Rows()
    rows.add("images", [Decoded(assignment, reason=CRASHED).row()])
    return rows.tables()
