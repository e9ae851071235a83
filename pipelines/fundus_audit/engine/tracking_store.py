"""Where runs are tracked: on a server, or in mlflow.db beside them. Nothing here imports MLflow."""

import os
import re
import shlex
import shutil
import sqlite3
import sys
from contextlib import closing
from pathlib import Path
from urllib.parse import quote, unquote

ARTIFACTS = "mlflow-artifacts"
_SQLITE = "sqlite:///"
# MLflow's columns that say where files are.
_LOCATIONS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)


def tracking_uri(runs: Path) -> str:
    """MLFLOW_TRACKING_URI, or mlflow.db in the folder `runs`. Always absolute, as workers run elsewhere."""
    uri = os.environ.get("MLFLOW_TRACKING_URI")
    if not uri:
        return f"{_SQLITE}{quote(str(runs.resolve()))}/mlflow.db"
    if uri.startswith(_SQLITE):
        return f"{_SQLITE}{Path(uri.removeprefix(_SQLITE)).resolve()}"
    return uri


def database_file(uri: str) -> Path | None:
    """None for a server."""
    return Path(unquote(uri.removeprefix(_SQLITE))) if uri.startswith(_SQLITE) else None


def is_missing(uri: str) -> bool:
    file = database_file(uri)
    return file is not None and not file.exists()


def without_password(text: str) -> str:
    return re.sub(r"//[^/@\s]*@", "//", text)


def follow_move(uri: str) -> None:
    """MLflow stores absolute paths. If the database has moved with its artifacts, point it at them again."""
    file = database_file(uri)
    if file is None or not file.exists():
        return
    with closing(sqlite3.connect(file, timeout=30)) as database, database:
        for (before,) in database.execute("SELECT artifact_location FROM experiments").fetchall():
            _, ours, experiment = before.rpartition(f"/{ARTIFACTS}/")
            folder = file.parent / ARTIFACTS / unquote(experiment)
            if not ours or not folder.is_dir() or folder.as_uri() == before:
                continue
            for table, column in _LOCATIONS:
                database.execute(
                    f"UPDATE {table} SET {column} = :now || substr({column}, length(:before) + 1) "
                    f"WHERE instr({column} || '/', :before || '/') = 1",
                    {"before": before, "now": folder.as_uri()},
                )


def ui_hint(runs: Path) -> str:
    """Where to compare the runs in the folder `runs`."""
    uri = tracking_uri(runs)
    if uri.startswith("http"):
        return f"MLflow: {without_password(uri)}"
    command = Path(sys.executable).with_name("fundus-audit")
    program = command.name if shutil.which(command.name) else str(command)
    return f"MLflow: {shlex.join([program, 'ui', str(runs)])}"
