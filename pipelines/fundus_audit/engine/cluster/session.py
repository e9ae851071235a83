"""Join the Ray cluster that runs this job, or start a private one on this machine."""

import logging
import os
import secrets
import site
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import joblib
import ray

# glibc otherwise returns each large tensor to the kernel when it is freed, and faults the next one in.
_MALLOC = {"mmap_max": 0, "arena_max": 1, "trim_threshold": 2**31, "hugetlb": 1}
_KEEP_FREED_MEMORY = {"GLIBC_TUNABLES": ":".join(f"glibc.malloc.{k}={v}" for k, v in _MALLOC.items())}
# Workers' faults reach the driver as exceptions. Their chatter stays in Ray's log files.
_QUIET: dict[str, Any] = {"logging_level": logging.WARNING, "log_to_driver": False}


@contextmanager
def ray_session(dashboard: bool = False) -> Iterator[None]:
    """A private cluster contacts no other host, and stops when the block ends."""
    if ray.is_initialized():
        yield
        return
    with ExitStack() as stack:
        if os.environ.get("RAY_ADDRESS"):
            ray.init(**_QUIET, runtime_env={"env_vars": _KEEP_FREED_MEMORY})
        else:
            _start_private_cluster(Path(stack.enter_context(tempfile.TemporaryDirectory())), dashboard)
        stack.callback(ray.shutdown)
        yield


def _start_private_cluster(home: Path, dashboard: bool) -> None:
    # Ray asks cloud metadata addresses where it is running, even with usage statistics off, unless the
    # home folder holds this file. No setting stops that, so its processes get a home of their own.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
    private = {
        "HOME": str(home),
        "PYTHONUSERBASE": site.getuserbase(),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_GRAFANA_HOST": "DISABLED",
    }
    with patch.dict(os.environ, private | _KEEP_FREED_MEMORY):
        ray.init(
            address="local",
            num_cpus=joblib.cpu_count(),  # Ray heeds a container's quota, but not `taskset` or Slurm.
            include_dashboard=dashboard,
            **_QUIET,
        )
