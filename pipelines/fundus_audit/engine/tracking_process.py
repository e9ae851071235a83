"""Log a job to MLflow from another process, so that the job does not wait seconds for MLflow to start."""

import pickle
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from fundus_audit.engine.tracking import Results, Tracker


@contextmanager
def tracked(
    out: Path, experiment: str, parameters: Mapping[str, Any], log_photographs: bool
) -> Iterator[Callable[[Results], None]]:
    """Yields the function that logs the results. The run counts as failed unless that is called."""
    with subprocess.Popen(
        [sys.executable, "-P", "-m", __name__], stdin=subprocess.PIPE, bufsize=0
    ) as process:

        def send(*message: object) -> None:
            assert process.stdin
            with suppress(BrokenPipeError):  # A tracking fault never stops a job.
                pickle.dump(message, process.stdin)

        send(out, experiment, parameters)
        yield lambda results: send(results, log_photographs)


if __name__ == "__main__":
    with suppress(EOFError, KeyboardInterrupt), Tracker.start(*pickle.load(sys.stdin.buffer)) as tracker:
        tracker.log(*pickle.load(sys.stdin.buffer))
