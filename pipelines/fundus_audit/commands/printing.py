"""What `explain` and `score` print at the end."""

from pathlib import Path
from typing import TYPE_CHECKING

from fundus_audit.engine.folder import RunFolder
from fundus_audit.engine.tracking_store import ui_hint

if TYPE_CHECKING:
    from fundus_audit.audit.summary import Summary


def print_audit(summary: "Summary", folder: Path, shown: str, max_failed: float) -> None:
    from fundus_audit.audit.report.findings import as_text
    from fundus_audit.engine.lifecycle import check_failures

    print(f"\n{as_text(summary)}\n\nReport: {shown}/report.html\n{ui_hint(folder.parent)}")
    check_failures(RunFolder(folder), max_failed)
