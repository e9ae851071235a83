from pathlib import Path

from fundus_audit.runs.destination import destination
from fundus_audit.runs.folder import RunFolder


def report(run: Path) -> None:
    """Rebuild an audit's report.html and its export folder, without making any heatmap again.

    Parameters
    ----------
    run
        The --out of a finished `explain` or `score`.
    """
    from fundus_audit.report.audit import write_report

    with destination(run) as (folder, shown):
        print(f"Report: {shown}/{write_report(RunFolder(folder)).name}")
