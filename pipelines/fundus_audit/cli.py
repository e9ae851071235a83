"""The `fundus-audit` command. Subcommands are imported only when called, so that help is instant."""

import ctypes
import errno
import gc
import io
import os
import sys
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Annotated

from cyclopts import App, Parameter
from cyclopts.config import Dict
from pydantic import ValidationError

from fundus_audit.engine.resources import thread_waiting
from fundus_audit.engine.stages import DISK_FULL, is_disk_full
from fundus_audit.yaml_files import read_yaml
from fundus_models.errors import InputError
from fundus_models.settings import describe_problems

# Subcommand `check-data` is the object `check_data` in commands/check_data.py.
COMMANDS = {
    "explain": "Audit graders: make heatmaps and score them against regions.",
    "score": "Score heatmaps that you made yourself.",
    "segment": "Predict and store masks for every photograph.",
    "import-model": "Make a bundle of your own grader, with its own preprocessing.",
    "check-data": "Check photographs, labels and masks before spending compute on them.",
    "evaluate": "Measure graders or a segmenter against the labels.",
    "report": "Rebuild an audit's report.",
    "ui": "Open MLflow to compare runs.",
    "train": "Train a grader or a segmenter from a recipe.",
    "tune": "Train a recipe at several settings, and register the best.",
    "selftest": "Check that the audit tells an honest model from one with a shortcut.",
    "study": "Run a reader study: grading with and without AI, annotation, heatmap review.",
}

_FULL_DISK_WORDS = ("No space left on device", "Disk quota exceeded", "database or disk is full")
_PATH_FAULTS = {
    *(errno.EACCES, errno.EPERM, errno.EROFS, errno.ELOOP),
    *(errno.ENOTDIR, errno.EISDIR, errno.EEXIST, errno.ENAMETOOLONG),
}

app = App(
    name="fundus-audit",
    help="Does this diabetic-retinopathy model rely on lesions, or on the disc, dust or the camera?",
    version=version("fundus-audit"),
    default_parameter=Parameter(negative_iterable=(), negative_none=()),
    result_action="return_value",
)
for name, summary in COMMANDS.items():
    module = name.replace("-", "_")
    app.command(f"fundus_audit.commands.{module}:{module}", name=name, help=summary)


@app.meta.default
def _with_config(
    *tokens: Annotated[str, Parameter(show=False, allow_leading_hyphen=True)],
    config: Path | None = None,
) -> None:
    """
    Parameters
    ----------
    config
        A YAML file of flag names and values. Flags on the command line win. By default the file named by the
        command's own variable, such as FUNDUS_AUDIT_EXPLAIN_CONFIG, or else by FUNDUS_AUDIT_CONFIG.
    """
    if tokens and tokens[0] in COMMANDS:
        config = config or _config_from_environment(tokens[0])
    flags = {key.replace("_", "-"): value for key, value in read_yaml(config).items()} if config else {}
    app.config = Dict(flags, use_commands_as_keys=False, source=os.fspath(config or ""))
    app(tokens)


def _config_from_environment(command: str) -> Path | None:
    """Someone else may have set it, as on a cluster's head, so it is named."""
    for variable in (f"FUNDUS_AUDIT_{command.upper().replace('-', '_')}_CONFIG", "FUNDUS_AUDIT_CONFIG"):
        if path := os.environ.get(variable):
            print(f"Flags that are not given come from {path} ({variable}).", file=sys.stderr)
            return Path(path)
    return None


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a subcommand. A fault in the user's input ends in one message and exit code 1."""
    set_up_memory()
    os.environ.update(thread_waiting())
    if isinstance(sys.stdout, io.TextIOWrapper):  # The terminal may lack a letter of some file's name.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app.meta(arguments)
    except ValidationError as error:
        sys.exit(f"Error: {describe_problems(error)}")
    except InputError as error:
        sys.exit(f"Error: {error}")
    except Exception as error:
        if not (problem := _describe_disk_fault(error)):
            raise
        sys.exit(f"Error: {problem}")


def _describe_disk_fault(error: BaseException) -> str | None:
    """Libraries wrap the system's error in their own, or pass on only its words."""
    if any(words in str(error) for words in _FULL_DISK_WORDS) or (
        isinstance(error, OSError) and is_disk_full(error)
    ):
        return DISK_FULL
    if isinstance(error, OSError) and error.errno in _PATH_FAULTS:
        return (
            f"Cannot use {error.filename or 'a file'}: {error.strerror}. Check the path and its permissions."
        )
    cause = error.__cause__ or error.__context__
    return DISK_FULL if cause and _describe_disk_fault(cause) == DISK_FULL else None


def set_up_memory() -> None:
    """Make glibc reuse freed activations. Otherwise it returns them, and each pass faults them in again.

    This cannot be undone, so the Python API leaves its caller's allocator alone.
    """
    gc.set_threshold(100_000)  # Walking the million objects that importing torch leaves takes seconds.
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "mallopt"):
        trim_threshold, most_mappings, most_arenas = -1, -4, -8  # from malloc.h
        for option, value in ((trim_threshold, 2**31 - 1), (most_mappings, 0), (most_arenas, 1)):
            libc.mallopt(option, value)


def launch(command: str) -> None:
    """Run one subcommand with this process's arguments, for the launchers in jobs/."""
    main([command, *sys.argv[1:]])
