from pathlib import Path

from fundus_audit.audit.options import AuditSettings
from fundus_audit.commands.flags import AuditFlags, DataFlags, MaxFailed, ResourceFlags
from fundus_audit.commands.printing import print_audit
from fundus_audit.datasets.selection import DataSettings
from fundus_audit.engine.destination import destination
from fundus_audit.engine.model_lookup import STARTER_GRADER, STARTER_SEGMENTER
from fundus_audit.engine.resources import Resources


def explain(
    *,
    out: Path = Path("runs/explain"),
    model: tuple[str, ...] = (STARTER_GRADER,),
    segmenter: tuple[str, ...] = (STARTER_SEGMENTER,),
    max_failed: MaxFailed = 0.25,
    data: DataFlags = DataSettings(),
    settings: AuditFlags = AuditSettings(),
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

    with destination(out) as (folder, shown):
        print_audit(run(data, model, segmenter, settings, resources, folder), folder, shown, max_failed)
