from pathlib import Path

from fundus_audit.runs.folder import RunFolder


def report(run: Path) -> None:
    """Rebuild an audit's report.html from its folder, without making any heatmap again.

    Parameters
    ----------
    run
        The --out of a finished `explain`.
    """
    from fundus_audit.report.audit import write_report

    print(f"Report: {write_report(RunFolder(run))}")
