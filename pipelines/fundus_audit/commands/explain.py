from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from fundus_audit.audit.settings import AuditSettings
from fundus_audit.commands.flags import DataFlags, MaxFailed, ResourceFlags
from fundus_audit.datasets.settings import DataSettings
from fundus_audit.models import STARTER_GRADER, STARTER_SEGMENTER
from fundus_audit.resources import Resources
from fundus_audit.runs.folder import RunFolder, lasting_path
from fundus_audit.tracking import ui_hint


def explain(
    *,
    out: Path = Path("runs/explain"),
    model: tuple[str, ...] = (STARTER_GRADER,),
    segmenter: tuple[str, ...] = (STARTER_SEGMENTER,),
    max_failed: MaxFailed = 0.25,
    data: DataFlags = DataSettings(),
    settings: Annotated[AuditSettings, Parameter(name="*", group="Heatmaps")] = AuditSettings(),
    resources: ResourceFlags = Resources(),
) -> None:
    """Make heatmaps of graders and score them against regions. Running the same command again resumes.

    Parameters
    ----------
    out
        The run's folder.
    model
        A starter's name, a bundle folder or a models:/ URI. Repeat it to audit several.
    segmenter
        What predicts the regions that have no expert mask: a model, the folder of a `segment` run, or none.
    """
    from fundus_audit.audit.job import explain as run
    from fundus_audit.report.findings import as_text
    from fundus_audit.runs.streamed import check_failures

    out = lasting_path(out)
    summary = run(data, model, segmenter, settings, resources, out)
    print(f"\n{as_text(summary)}\n\nReport: {out / 'report.html'}\n{ui_hint(out.parent)}")
    check_failures(RunFolder(out), max_failed)
