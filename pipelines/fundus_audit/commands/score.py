from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from fundus_audit.audit.options import AuditSettings, ScoringSettings
from fundus_audit.commands.flags import DataFlags, MaxFailed, ResourceFlags
from fundus_audit.commands.printing import print_audit
from fundus_audit.datasets.selection import DataSettings
from fundus_audit.engine.destination import destination
from fundus_audit.engine.model_lookup import STARTER_SEGMENTER
from fundus_audit.engine.resources import Resources


def score(
    *,
    heatmaps: Path,
    out: Path = Path("runs/score"),
    span: Literal["photograph", "retina"] = "photograph",
    name: str = "your model",
    segmenter: tuple[str, ...] = (STARTER_SEGMENTER,),
    max_failed: MaxFailed = 0.25,
    data: DataFlags = DataSettings(),
    settings: Annotated[ScoringSettings, Parameter(name="*", group="Scoring")] = ScoringSettings(),
    resources: ResourceFlags = Resources(),
) -> None:
    """Score heatmaps that you made yourself. Running the same command again resumes.

    Parameters
    ----------
    heatmaps
        A folder of NAME.npy or grey NAME.png maps, of any resolution. High values are evidence.
    out
        The run's folder.
    span
        What each map covers: the whole photograph, or the square around its retina.
    name
        What the tables and the report call the model.
    segmenter
        What predicts the regions that have no expert mask: a model, the folder of a `segment` run, or none.
    """
    from fundus_audit.audit.imported import ImportedMaps
    from fundus_audit.audit.job import audit
    from fundus_audit.audit.planning import AuditInputs

    inputs = AuditInputs(
        data=data, segmenters=segmenter, heatmaps=heatmaps, imported=ImportedMaps(name, span)
    )
    with destination(out) as (folder, shown):
        summary = audit(inputs, AuditSettings(**settings.model_dump()), resources, folder)
        print_audit(summary, folder, shown, max_failed)
