"""Index runs in MLflow. The run folder is the record, so a tracking fault never stops a job."""

import json
import logging
import math
import os
import re
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self
from unittest.mock import patch

from filelock import FileLock

from fundus_audit.engine.privacy import restrict
from fundus_audit.engine.tracking_store import (
    ARTIFACTS,
    database_file,
    follow_move,
    is_missing,
    tracking_uri,
    without_password,
)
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
_PARENT = "mlflow.parentRunId"
_TRAINING_KIND = {"mlflow.experimentKind": "custom_model_development"}  # or the UI shows pages for GenAI
_LONGEST_VALUE = 6000


@dataclass(frozen=True)
class Results:
    """What a finished job logs. The paths are files or folders within its run folder."""

    metrics: Mapping[str, float | None]
    files: Sequence[Path] = ()
    private_files: Sequence[Path] = ()
    """These may hold photographs or their ids."""
    parameters: Mapping[str, Any] = field(default_factory=dict)
    tags: Mapping[str, str] = field(default_factory=dict)
    nested: Mapping[str, "Results"] = field(default_factory=dict)
    """By name. Each gets a run of its own, under the job's."""


@dataclass(frozen=True)
class Tracker:
    """The MLflow run of the folder `out`. It pickles, so another process can log to the same run."""

    uri: str
    out: Path
    run_id: str | None = None

    @classmethod
    def start(
        cls, out: Path, experiment: str, parameters: Mapping[str, Any], parent: "Tracker | None" = None
    ) -> Self:
        """Open the folder's run, continuing the one it already has."""
        out = out.resolve()
        uri, link = parent.uri if parent else tracking_uri(out.parent), out / "mlflow.json"
        with _never_fatal(uri):
            client, experiment_id = _open_experiment(uri, experiment, out.parent)
            run_id = json.loads(link.read_bytes())["run_id"] if link.exists() else ""
            same = f"attributes.run_id = '{re.sub('[^0-9a-f]', '', run_id)}'"
            if not (run_id and client.search_runs([experiment_id], same)):
                tags = {_PARENT: parent.run_id} if parent else {}
                run_id = client.create_run(experiment_id, run_name=out.name, tags=tags).info.run_id
                link.write_text(json.dumps({"run_id": run_id}))
            client.update_run(run_id, status="RUNNING")
            tracker = cls(uri, out, run_id)
            tracker._describe(parameters, {"folder": str(out)})
            return tracker
        return cls(uri, out)

    def log(self, results: Results, log_photographs: bool = False) -> None:
        if not self.run_id:
            return
        self.metrics(results.metrics)
        with _never_fatal(self.uri):
            self._describe(results.parameters, results.tags)
            for name, own in results.nested.items():
                with self._nested(name) as tracker:
                    tracker.log(own, log_photographs)
            self.artifacts(*results.files)
            if log_photographs or self._is_local():
                self.artifacts(*results.private_files)
            elif results.private_files:
                print("The tracking server gets no photograph or image id without --log-photographs.")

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
        """Each keeps its place in the run folder. They go to any store, so none may show a photograph."""
        if self.run_id:
            with _never_fatal(self.uri):
                client = _client(self.uri)
                for path in paths:
                    place = "/".join(path.parent.resolve().relative_to(self.out).parts)
                    client.log_artifact(self.run_id, str(path), place or None)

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

    def _describe(self, parameters: Mapping[str, Any], tags: Mapping[str, str]) -> None:
        """MLflow refuses to change a parameter, so those that it has are left as they are."""
        from mlflow.entities import Param, RunTag

        client = _client(self.uri)
        logged = client.get_run(self.run_id).data.params
        named = {_safe(key): str(value)[:_LONGEST_VALUE] for key, value in flatten(parameters).items()}
        client.log_batch(
            self.run_id,
            params=[Param(key, value) for key, value in named.items() if key not in logged],
            tags=[RunTag(key, value[:_LONGEST_VALUE]) for key, value in tags.items()],
        )

    def _nested(self, name: str) -> Self:
        client = _client(self.uri)
        experiment_id = client.get_run(self.run_id).info.experiment_id
        for run in client.search_runs([experiment_id], f"tags.{_PARENT} = '{self.run_id}'"):
            if run.data.tags.get("part") == name:
                return replace(self, run_id=run.info.run_id)
        tags = {_PARENT: self.run_id, "part": name}
        run = client.create_run(experiment_id, run_name=f"{self.out.name}: {name}", tags=tags)
        return replace(self, run_id=run.info.run_id)

    def _is_local(self) -> bool:
        """A database file can still keep its artifacts in a bucket."""
        artifacts = _client(self.uri).get_run(self.run_id).info.artifact_uri
        return database_file(self.uri) is not None and artifacts.startswith(("file:", "/"))


@patch.dict(os.environ)  # The caller may be a notebook, whose environment is left as it was.
def download_model(model: str, runs: Path, into: Path) -> Path:
    """Fetch the bundle folder that a `models:/NAME@ALIAS` or `models:/NAME/VERSION` URI names."""
    _set_up_environment()
    import mlflow

    uri = tracking_uri(runs)
    if not (named := re.fullmatch(r"models:/([^/@]+)(?:@(.+)|/(\d+))", model)):
        raise InputError(f"Cannot read {model}. Write models:/NAME@ALIAS or models:/NAME/VERSION.")
    if is_missing(uri):
        raise InputError(f"There is no mlflow.db in {runs} to find {model} in. Set MLFLOW_TRACKING_URI.")
    try:
        # MLflow's own models:/ lookup ignores the store that it is given, and makes one in this folder.
        client, (name, alias, number) = _client(uri), named.groups()
        follow_move(uri)
        version = client.get_model_version_by_alias(name, alias).version if alias else number
        source = client.get_model_version_download_uri(name, version)
        return Path(mlflow.artifacts.download_artifacts(source, dst_path=str(into), tracking_uri=uri))
    except mlflow.MlflowException as error:
        raise InputError(
            f"Cannot fetch {model}: {error.message} Check the name, and set MLFLOW_TRACKING_URI if it was "
            f"not registered beside {runs}."
        ) from error


def serve_ui(runs: Path, port: int) -> None:
    """Become an MLflow server on loopback."""
    uri = tracking_uri(runs if not (runs / "run.json").exists() else runs.resolve().parent)
    if uri.startswith("http"):
        raise InputError(f"Runs are logged to the server at {without_password(uri)}. Open that instead.")
    if is_missing(uri):
        raise InputError(f"There is no mlflow.db in {runs}. Give the folder above a job's --out.")
    _set_up_environment()
    client = _client(uri)
    follow_move(uri)
    print(f"Open http://127.0.0.1:{port}/{_page_of_runs(client)}", flush=True)
    options = ["--backend-store-uri", uri, "--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    os.execve(
        sys.executable,
        [sys.executable, "-m", "mlflow", "server", "--no-serve-artifacts", *options],
        os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"},
    )


def _page_of_runs(client: "MlflowClient") -> str:
    """That of the experiment with the latest run."""
    experiments = [experiment.experiment_id for experiment in client.search_experiments()]
    latest = client.search_runs(experiments, max_results=1) if experiments else []
    page = f"/{latest[0].info.experiment_id}/runs" if latest else ""
    return f"#/experiments{page}?workflowType=machine_learning"


def _set_up_environment() -> None:
    """Call this before importing MLflow. What the user has set stays."""
    for name, value in _ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    logging.getLogger("alembic").setLevel(logging.WARNING)


def _client(uri: str) -> "MlflowClient":
    from mlflow import MlflowClient

    return MlflowClient(uri, uri)


def _open_experiment(uri: str, name: str, runs: Path) -> tuple["MlflowClient", str]:
    """A deleted experiment keeps its name, so the next is `NAME 2`."""
    # Two processes that create one SQLite store at the same moment can both crash.
    with FileLock(runs / ".mlflow.lock"):
        client = _client(uri)
        follow_move(uri)
        for number in count(1):
            title = name if number == 1 else f"{name} {number}"
            experiment = client.get_experiment_by_name(title)
            if experiment is None:
                break
            if experiment.lifecycle_stage == "active":
                return client, experiment.experiment_id
        location = None
        if database_file(uri):  # MLflow would put artifacts under whichever folder this process runs in.
            (folder := runs / ARTIFACTS / title).mkdir(parents=True, exist_ok=True)
            restrict(folder)
            location = folder.as_uri()
        return client, client.create_experiment(title, location, _TRAINING_KIND)


def _safe(name: str) -> str:
    """MLflow takes a name only if it is a plain relative path, with no empty or dotted step."""
    steps = re.sub(r"[^\w./ -]", "_", name).split("/")
    return re.sub(r"^\.", "_", "/".join(step if step.strip(".") else "_" for step in steps))[-250:]


@contextmanager
def _never_fatal(uri: str) -> Iterator[None]:
    _set_up_environment()
    try:
        yield
    except Exception as error:
        cause = f"{type(error).__name__}: {error}".splitlines()[0][:400]
        print(
            without_password(f"Could not log to MLflow at {uri} ({cause}). ")
            + "The results are unaffected; run the same command again to log them.",
            file=sys.stderr,
        )
