"""Join the Ray cluster that runs this job, or start a private one on this machine."""

import logging
import os
import secrets
import site
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import joblib
import ray
from ray._private import ray_constants

from fundus_audit.engine.resources import thread_waiting

# glibc otherwise returns each large tensor to the kernel when it is freed, and faults the next one in.
_MALLOC = {"mmap_max": 0, "arena_max": 1, "trim_threshold": 2**31, "hugetlb": 1}
_KEEP_FREED_MEMORY = {"GLIBC_TUNABLES": ":".join(f"glibc.malloc.{k}={v}" for k, v in _MALLOC.items())}
_FOR_WORKERS = _KEEP_FREED_MEMORY | thread_waiting()
# Workers' faults reach the driver as exceptions. Their chatter stays in Ray's log files.
_QUIET: dict[str, Any] = {"logging_level": logging.WARNING, "log_to_driver": False}
_LOOPBACK = "lo" if sys.platform == "linux" else "lo0"
# Otherwise Ray and torch listen on the machine's outward address.
_ON_LOOPBACK = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "GLOO_SOCKET_IFNAME": _LOOPBACK,
    "NCCL_SOCKET_IFNAME": _LOOPBACK,
}
_LONGEST_TEMPORARY_PATH = 25  # A socket's path has at most 103 bytes on macOS, and Ray adds about 70.


@contextmanager
def ray_session(dashboard: bool = False) -> Iterator[None]:
    """A private cluster contacts no other host, and stops when the block ends."""
    if ray.is_initialized():
        yield
        return
    with ExitStack() as stack:
        if os.environ.get("RAY_ADDRESS"):
            ray.init(**_QUIET, runtime_env={"env_vars": _FOR_WORKERS})
        else:
            home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            # Ray read RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER into this when it was imported.
            stack.enter_context(patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False))
            _start_private_cluster(home, stack.enter_context(_short_temporary_folder()), dashboard)
        stack.callback(ray.shutdown)
        yield


@contextmanager
def _short_temporary_folder() -> Iterator[str]:
    """Where Ray keeps its files. Sockets are among them, so a long path is reached by a short link."""
    folder = os.environ.get("RAY_TMPDIR") or (sys.platform == "linux" and os.environ.get("TMPDIR")) or "/tmp"
    if len(os.fsencode(folder)) <= _LONGEST_TEMPORARY_PATH:
        yield folder
        return
    with tempfile.TemporaryDirectory(prefix="", dir="/tmp") as short:
        Path(short, "t").symlink_to(Path(folder).resolve())
        yield f"{short}/t"


def _start_private_cluster(home: Path, temporary: str, dashboard: bool) -> None:
    # Ray asks cloud metadata addresses where it is running, even with usage statistics off, unless the
    # home folder holds this file. No setting stops that, so its processes get a home of their own.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
    # These watch cloud machines and feed dashboards. On one machine they only take cores from the job.
    os.environ.setdefault("RAY_TRAIN_ENABLE_PREEMPTION_WATCHER", "0")
    os.environ.setdefault("RAY_TRAIN_METRICS_ENABLED", "0")
    os.environ.setdefault("RAY_enable_metrics_collection", "0")
    private = {
        "HOME": str(home),
        "RAY_TMPDIR": temporary,
        "PYTHONUSERBASE": site.getuserbase(),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_GRAFANA_HOST": "DISABLED",
        # At Ray's own 15, a worker gets 3% of a core that any other program wants.
        "RAY_worker_niceness": str(os.nice(0)),
    }
    with patch.dict(os.environ, private | _ON_LOOPBACK | _FOR_WORKERS):
        ray.init(
            address="local",
            num_cpus=joblib.cpu_count(),  # Ray heeds a container's quota, but not `taskset` or Slurm.
            include_dashboard=dashboard,
            **_QUIET,
        )
