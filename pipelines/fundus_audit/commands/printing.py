"""What `explain` and `score` print at the end."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fundus_audit.runs.folder import RunFolder
from fundus_audit.tracking import ui_hint


def print_audit(summary: Mapping[str, Any], folder: Path, shown: str, max_failed: float) -> None:
    from fundus_audit.report.findings import as_text
    from fundus_audit.runs.streamed import check_failures

    print(f"\n{as_text(summary)}\n\nReport: {shown}/report.html\n{ui_hint(folder.parent)}")
    check_failures(RunFolder(folder), max_failed)
