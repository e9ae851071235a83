"""Groups of flags that several commands take."""

from typing import Annotated

from cyclopts import Parameter

from fundus_audit.datasets.settings import DataSettings
from fundus_audit.resources import Resources

DataFlags = Annotated[DataSettings, Parameter(name="*", group="Photographs")]
ResourceFlags = Annotated[Resources, Parameter(name="*", group="Machines")]
