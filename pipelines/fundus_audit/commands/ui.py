from pathlib import Path

from fundus_audit.engine.tracking import serve_ui


def ui(runs: Path = Path("runs"), *, port: int = 5000) -> None:
    """Open MLflow on this machine only, to compare runs.

    Parameters
    ----------
    runs
        The folder that holds mlflow.db: the one above each job's --out.
    port
        The port to listen on.
    """
    serve_ui(runs, port)
