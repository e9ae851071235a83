"""Index runs in MLflow. The run folder is the record, so a tracking fault never stops a job."""

import json
import logging
import math
import os
import re
import shlex
import shutil
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self
from unittest.mock import patch
from urllib.parse import quote, unquote

from filelock import FileLock

from fundus_audit.files import flatten
from fundus_models.errors import InputError

if TYPE_CHECKING:
    from mlflow import MlflowClient

# By default MLflow reports usage, and retries a dead server for minutes.
_ENVIRONMENT = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "DO_NOT_TRACK": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",
    "MLFLOW_LOGGING_LEVEL": "WARNING",
}


def tracking_uri(runs: Path) -> str:
    """MLFLOW_TRACKING_URI, or mlflow.db in the folder `runs`. Always absolute, as workers run elsewhere."""
    uri = os.environ.get("MLFLOW_TRACKING_URI")
    if not uri:
        return f"sqlite:///{quote(str(runs.resolve()))}/mlflow.db"
    if uri.startswith("sqlite:///"):
        return f"sqlite:///{Path(uri.removeprefix('sqlite:///')).resolve()}"
    return uri


@dataclass(frozen=True)
class Tracker:
    """One MLflow run. It pickles, so another process can log to the same run."""

    uri: str
    run_id: str | None = None

    @classmethod
    def start(
        cls, out: Path, experiment: str, parameters: Mapping[str, Any], parent: "Tracker | None" = None
    ) -> Self:
        """Open the run for the folder `out`, continuing the one it already has."""
        uri = parent.uri if parent else tracking_uri(out.resolve().parent)
        link = out / "mlflow.json"
        with _never_fatal(uri):
            from mlflow.entities import Param

            client, experiment_id = _open_experiment(uri, experiment, out.resolve().parent)
            run_id = json.loads(link.read_bytes())["run_id"] if link.exists() else ""
            same = f"attributes.run_id = '{re.sub('[^0-9a-f]', '', run_id)}'"
            if not (run_id and client.search_runs([experiment_id], same)):
                tags = {"folder": str(out.resolve())} | (
                    {"mlflow.parentRunId": parent.run_id} if parent else {}
                )
                run_id = client.create_run(experiment_id, run_name=out.resolve().name, tags=tags).info.run_id
                link.write_text(json.dumps({"run_id": run_id}))
            logged = client.get_run(run_id).data.params
            named = {_safe(key): str(value)[:6000] for key, value in flatten(parameters).items()}
            client.log_batch(run_id, params=[Param(*each) for each in named.items() if each[0] not in logged])
            client.update_run(run_id, status="RUNNING")
            return cls(uri, run_id)
        return cls(uri)

    def metrics(self, values: Mapping[str, float | None], step: int = 0) -> None:
        """Undefined values are left out."""
        if self.run_id:
            with _never_fatal(self.uri):
                from mlflow.entities import Metric

                now = int(time.time() * 1000)
                defined = {
                    key: value for key, value in values.items() if value is not None and math.isfinite(value)
                }
                batch = [Metric(_safe(key), float(value), now, step) for key, value in defined.items()]
                _client(self.uri).log_batch(self.run_id, metrics=batch)

    def artifacts(self, *paths: Path) -> None:
        """Files or folders, each under its own name."""
        if self.run_id:
            with _never_fatal(self.uri):
                for path in paths:
                    _client(self.uri).log_artifact(self.run_id, str(path))

    def register(self, name: str) -> str | None:
        """Register this run's `bundle` artifact under the alias `best`. Returns its models:/ URI."""
        if self.run_id:
            with _never_fatal(self.uri):
                client = _client(self.uri)
                if not client.search_registered_models(f"name = '{_safe(name)}'"):
                    client.create_registered_model(name)
                versions = client.search_model_versions(f"run_id = '{self.run_id}'")
                source = f"{client.get_run(self.run_id).info.artifact_uri}/bundle"
                version = versions[0] if versions else client.create_model_version(name, source, self.run_id)
                client.set_registered_model_alias(name, "best", version.version)
                return f"models:/{name}@best"
        return None

    def finish(self, status: str = "FINISHED") -> None:
        if self.run_id:
            with _never_fatal(self.uri):
                _client(self.uri).set_terminated(self.run_id, status)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, *_: object) -> None:
        self.finish("FINISHED" if kind is None else "KILLED" if kind is KeyboardInterrupt else "FAILED")


@patch.dict(os.environ)  # The caller may be a notebook, whose environment is left as it was.
def download_model(model: str, runs: Path, into: Path) -> Path:
    """Fetch the bundle folder that a `models:/NAME@ALIAS` or `models:/NAME/VERSION` URI names."""
    _set_up_environment()
    import mlflow

    uri = tracking_uri(runs)
    if not (named := re.fullmatch(r"models:/([^/@]+)(?:@(.+)|/(\d+))", model)):
        raise InputError(f"Cannot read {model}. Write models:/NAME@ALIAS or models:/NAME/VERSION.")
    if _is_missing(uri):
        raise InputError(f"There is no mlflow.db in {runs} to find {model} in. Set MLFLOW_TRACKING_URI.")
    try:
        # MLflow's own models:/ lookup ignores the store that it is given, and makes one in this folder.
        client, (name, alias, number) = _client(uri), named.groups()
        version = client.get_model_version_by_alias(name, alias).version if alias else number
        source = client.get_model_version_download_uri(name, version)
        return Path(mlflow.artifacts.download_artifacts(source, dst_path=str(into), tracking_uri=uri))
    except mlflow.MlflowException as error:
        raise InputError(
            f"Cannot fetch {model}: {error.message} Check the name, and set MLFLOW_TRACKING_URI if it was "
            f"not registered beside {runs}."
        ) from error


def ui_hint(runs: Path) -> str:
    """Where to compare the runs in the folder `runs`."""
    uri = tracking_uri(runs)
    if uri.startswith("http"):
        return f"MLflow: {_without_password(uri)}"
    command = Path(sys.executable).with_name("fundus-audit")
    program = command.name if shutil.which(command.name) else str(command)
    return f"MLflow: {shlex.join([program, 'ui', str(runs)])}"


def serve_ui(runs: Path, port: int) -> None:
    """Become an MLflow server on loopback."""
    uri = tracking_uri(runs if not (runs / "run.json").exists() else runs.resolve().parent)
    if uri.startswith("http"):
        raise InputError(f"Runs are logged to the server at {_without_password(uri)}. Open that instead.")
    if _is_missing(uri):
        raise InputError(f"There is no mlflow.db in {runs}. Give the folder above a job's --out.")
    print(f"Open http://127.0.0.1:{port}", flush=True)
    options = ["--backend-store-uri", uri, "--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    environment = _ENVIRONMENT | os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    os.execve(
        sys.executable,
        [sys.executable, "-m", "mlflow", "server", "--no-serve-artifacts", *options],
        environment,
    )


def _set_up_environment() -> None:
    """Call this before importing MLflow. What the user has set stays."""
    for name, value in _ENVIRONMENT.items():
        os.environ.setdefault(name, value)


def _is_missing(uri: str) -> bool:
    return uri.startswith("sqlite:///") and not Path(unquote(uri.removeprefix("sqlite:///"))).exists()


def _without_password(uri: str) -> str:
    return re.sub(r"//[^/@]*@", "//", uri)


def _client(uri: str) -> "MlflowClient":
    from mlflow import MlflowClient

    return MlflowClient(uri, uri)


def _open_experiment(uri: str, name: str, runs: Path) -> tuple["MlflowClient", str]:
    # Two processes that create one SQLite store at the same moment can both crash.
    with FileLock(runs / ".mlflow.lock"):
        client = _client(uri)
        if experiment := client.get_experiment_by_name(name):
            return client, experiment.experiment_id
        # Without a server, MLflow would put artifacts under whichever folder this process runs in.
        location = (runs / "mlflow-artifacts" / name).as_uri() if uri.startswith("sqlite") else None
        return client, client.create_experiment(name, location)


def _safe(name: str) -> str:
    return re.sub(r"[^\w./ -]", "_", name)


@contextmanager
def _never_fatal(uri: str) -> Iterator[None]:
    _set_up_environment()
    logging.getLogger("alembic").setLevel(logging.WARNING)
    try:
        yield
    except Exception as error:
        print(
            f"Could not log to MLflow at {_without_password(uri)} ({type(error).__name__}). "
            "The results are unaffected; run the same command again to log them.",
            file=sys.stderr,
        )
