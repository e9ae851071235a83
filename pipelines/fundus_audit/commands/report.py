from pathlib import Path

from fundus_audit.engine.destination import destination
from fundus_audit.engine.folder import RunFolder


def report(run: Path) -> None:
    """Rebuild an audit's report.html and its export folder, without making any heatmap again.

    Parameters
    ----------
    run
        The --out of a finished `explain` or `score`.
    """
    from fundus_audit.audit.report.page import write_report

    with destination(run) as (folder, shown):
        print(f"Report: {shown}/{write_report(RunFolder(folder)).name}")
