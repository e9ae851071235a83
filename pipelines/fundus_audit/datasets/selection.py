"""Which photographs a command reads. Imports nothing heavy."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from fundus_models.settings import Settings


class DataSettings(Settings):
    data: Path | None = None
    """The dataset's folder. Without it, the built-in sample is used."""
    dataset: str = "folder"
    """The folder's layout, such as eyepacs or idrid-grading. `folder` takes every photograph under it."""
    split: str | None = None
    """Keep only this split: train, validation or test."""
    labels: Path | None = None
    """A CSV, TSV or xlsx table of image names with a grade, patient, eye or split."""
    grade_column: str | None = None
    """The header of the grades in --labels, where it is not a usual one or several could be meant."""
    splits: Path | None = None
    """Your own splits: a table of image or patient and split, or a folder of lists such as train.txt."""
    test_share: float | None = Field(None, gt=0, lt=1)
    """Make this share of the patients the test split, and the rest train, the same ones each time."""
    masks: Path | None = None
    """A folder of REGION/NAME.png masks that span their photographs."""
    points: Path | None = None
    """A table of point annotations: image, x, y and region, in the photograph's own pixels."""
    unmarked: Literal["not-annotated", "absent"] = "not-annotated"
    """What it means when --masks or --points has a lesion type, but not for some photograph."""
    agreement: float = Field(0.75, gt=0, le=1)
    """The share of DIARETDB1's experts who must agree on a lesion."""
    annotator: int | None = Field(None, ge=1, le=4)
    """Take one annotator's masks alone, in DIARETDB1 v2.1 (1 to 4) or DRIVE (1 or 2)."""
    limit: int | None = Field(None, gt=0)
    """Keep this many photographs, drawn from the whole dataset, the same ones each time."""
