from pathlib import Path

from fundus_audit.engine.destination import destination
from fundus_audit.engine.folder import RunFolder


def report(run: Path, *, case: tuple[str, ...] = ()) -> None:
    """Rebuild an audit's report.html and its export folder, without auditing anything again.

    Parameters
    ----------
    run
        The --out of a finished `explain` or `score`.
    case
        The id of a photograph whose pictures the report should hold from now on. May be repeated.
    """
    from fundus_audit.audit.report.page import require_audit, write_report

    with destination(run) as (folder, shown):
        require_audit(RunFolder(folder))
        if case:
            from fundus_audit.audit.cases.requested import add_cases

            add_cases(RunFolder(folder), case)
        print(f"Report: {shown}/{write_report(RunFolder(folder)).name}")
