"""How many workers a job gets, and what each one holds."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field

from pydantic import NonNegativeFloat, PositiveInt

from fundus_audit.engine.machines import Machines, Node
from fundus_audit.engine.privacy import Privacy
from fundus_models.errors import InputError

_MOST_LOADERS = 8


def thread_waiting() -> dict[str, str]:
    """The variable that makes idle threads sleep, unless the user has set it. Set it before importing torch.

    A thread that spins keeps its core from the one that it waits for, once another program takes a core.
    """
    return {"OMP_WAIT_POLICY": os.environ.get("OMP_WAIT_POLICY", "PASSIVE")}


@dataclass(frozen=True)
class WorkerPlan:
    workers: int
    gpus: float
    threads: int
    """Both per worker."""
    gpu_problems: Mapping[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        cores = f"{self.threads} CPU cores" if self.threads > 1 else "1 CPU core"
        each = f"{self.gpus:g} GPU" if self.gpus else cores
        workers = f"{self.workers} workers of {each} each" if self.workers > 1 else f"one worker of {each}"
        return workers + unusable_gpus(self.gpu_problems)


def unusable_gpus(problems: Mapping[str, str]) -> str:
    """A sentence to follow another, less its last full stop. Empty if there is nothing to say."""
    return "".join(
        f". A GPU cannot be used, because {problem}" for problem in dict.fromkeys(problems.values())
    )


class Resources(Privacy):
    workers: PositiveInt | None = None
    """By default as many as the GPUs hold. Without GPUs, one per core, or for training one in all."""
    gpus_per_worker: NonNegativeFloat | None = None
    """A fraction shares a GPU, and 0 uses none. By default 1, if there is a GPU that torch can use."""
    threads: PositiveInt | None = None
    """CPU cores per worker. By default the cores are shared out."""

    def plan(self, machines: Machines) -> WorkerPlan:
        """For inference, which starts with the workers that there is room for, and gains the rest."""
        if gpus := self._gpus_each(machines):
            # These workers reserve no core, so the cores are left to prepare and score.
            workers, threads = self.workers or max(1, machines.hold(gpus, 0)), self.threads or 1
            _require_room(machines, workers, gpus, 0)
        else:
            workers = self.workers or max(1, machines.hold(0, self.threads or 1))
            threads = self.threads or _cores_each(machines, workers)
            _require_room(machines, workers, 0, threads)
        return WorkerPlan(workers, gpus, threads, machines.gpu_problems)

    def plan_training(self, machines: Machines, runs: int = 1) -> WorkerPlan:
        """For each of `runs` that could train side by side."""
        gpus = self._gpus_each(machines)
        shares_gpu = gpus > 0 and Node(0, 1).holds(gpus, 0) > 1
        # Training waits until it has every worker, so by default it asks for no machine that is not running.
        workers = self.workers or (
            max(1, Machines(machines.running).hold(gpus, 0)) if gpus and not shares_gpu else 1
        )
        if shares_gpu and workers > 1:
            raise InputError(
                f"With --gpus-per-worker {gpus:g}, two workers of one training would share a GPU, which NCCL "
                "refuses. Give --gpus-per-worker 1, or --workers 1."
            )
        wanted = workers * runs
        threads = self.threads or (
            _loaders_each(machines, wanted, gpus) if gpus else _cores_each(machines, wanted)
        )
        _require_room(machines, workers, gpus, threads)
        return WorkerPlan(workers, gpus, threads, machines.gpu_problems)

    def _gpus_each(self, machines: Machines) -> float:
        if self.gpus_per_worker is None:
            return float(any(node.gpus for node in machines.nodes))
        if self.gpus_per_worker > 1:
            raise InputError("A worker uses at most one GPU. Lower --gpus-per-worker and raise --workers.")
        return self.gpus_per_worker


def _cores_each(machines: Machines, workers: int) -> int:
    """The most that every one of these workers can have, within one node."""
    largest = max(node.cores for node in machines.nodes)
    return next((cores for cores in range(largest, 1, -1) if machines.hold(0, cores) >= workers), 1)


def _loaders_each(machines: Machines, workers: int, gpus: float) -> int:
    """A worker on a GPU augments on its share of its own node's cores, less one for itself."""
    shares = [node.cores // min(workers, node.holds(gpus, 0)) for node in machines.nodes if node.gpus]
    return max(1, min(_MOST_LOADERS, min(shares, default=0) - 1))


def _require_room(machines: Machines, workers: int, gpus: float, cores: int) -> None:
    count = sum(node.gpus for node in machines.nodes)
    if machines.unbounded and (count or not gpus):
        return
    if gpus and workers > machines.hold(gpus, 0):
        raise InputError(
            f"{workers} workers need {workers * gpus:g} GPUs, but there are {count}"
            f"{unusable_gpus(machines.gpu_problems)}. "
            "Lower --workers, or run on CPUs with --gpus-per-worker 0."
        )
    if workers > machines.hold(gpus, cores):
        total = sum(node.cores for node in machines.nodes if node.gpus or not gpus)
        raise InputError(
            f"{workers} workers of {cores} cores do not fit in {total} cores, as each must be within one "
            "machine. Lower --workers or --threads."
        )
