"""Groups of flags that several commands take."""

from typing import Annotated

from cyclopts import Parameter, validators

from fundus_audit.audit.options import AuditSettings
from fundus_audit.datasets.selection import DataSettings
from fundus_audit.engine.quality import QualitySettings
from fundus_audit.engine.resources import Resources

DataFlags = Annotated[DataSettings, Parameter(name="*", group="Photographs")]
ResourceFlags = Annotated[Resources, Parameter(name="*", group="Machines and privacy")]
MaxFailed = Annotated[
    float,
    Parameter(
        help="Exit with an error if more than this share of the photographs fail.",
        validator=validators.Number(gte=0, lte=1),
    ),
]
Changes = Annotated[
    tuple[str, ...],
    Parameter(
        name="--set", help="Change one setting of the recipe, as in schedule.batch_size=32. May be repeated."
    ),
]
QualityFlags = Annotated[QualitySettings, Parameter(name="*", group="Photographs")]
AuditFlags = Annotated[AuditSettings, Parameter(name="*", group="Heatmaps")]
