"""How many workers a job gets, and what each one holds."""

from dataclasses import dataclass

from pydantic import NonNegativeFloat, PositiveInt

from fundus_audit.engine.privacy import Privacy
from fundus_models.errors import InputError


@dataclass(frozen=True)
class WorkerPlan:
    workers: int
    gpus: float
    threads: int
    """Both per worker."""

    def __str__(self) -> str:
        cores = f"{self.threads} cores" if self.threads > 1 else "1 core"
        each = f"{self.gpus:g} GPU" if self.gpus else cores
        return f"{self.workers} workers of {each} each" if self.workers > 1 else f"one worker of {each}"


class Resources(Privacy):
    workers: PositiveInt | None = None
    """By default as many as the GPUs hold. Without GPUs, one per core, or for training one in all."""
    gpus_per_worker: NonNegativeFloat | None = None
    """A fraction shares a GPU, and 0 uses none. By default 1."""
    threads: PositiveInt | None = None
    """CPU cores per worker. By default the cores are shared out."""

    def plan(self, cpus: float, gpus: float, node_cpus: float, can_grow: bool, training: bool) -> WorkerPlan:
        """Fit the request to a cluster with `cpus` and `gpus` now, and `node_cpus` on its largest node."""
        each = float(gpus > 0) if self.gpus_per_worker is None else self.gpus_per_worker
        if each > 1:
            raise InputError("A worker uses at most one GPU. Lower --gpus-per-worker and raise --workers.")
        if each:
            workers = self.workers or max(1, int(gpus / each))
            # In inference the other cores prepare and score; in training a worker's own cores augment.
            threads = self.threads or (max(1, min(8, int(cpus / workers) - 1)) if training else 1)
        else:
            workers = self.workers or (1 if training else max(1, int(cpus) // (self.threads or 1)))
            threads = self.threads or max(1, int(min(cpus / workers, node_cpus)))
        if not can_grow and workers * each > gpus + 1e-6:
            raise InputError(
                f"{workers} workers need {workers * each:g} GPUs, but there are {gpus:g}. "
                "Lower --workers, or run on CPUs with --gpus-per-worker 0."
            )
        reserved = workers * threads if training or not each else 0
        if not can_grow and (reserved > cpus or threads > node_cpus):
            raise InputError(
                f"{workers} workers of {threads} cores do not fit in {cpus:g} cores. "
                "Lower --workers or --threads."
            )
        return WorkerPlan(workers, each, threads)
