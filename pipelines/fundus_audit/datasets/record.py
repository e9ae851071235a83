"""What a dataset says about one photograph."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, Protocol

import numpy as np

from fundus_models.imaging.geometry import Circle
from fundus_models.storage import readable


class MaskReference(Protocol):
    """Where one region's annotation is: a file, points, shapes, or the statement that there is none.

    Implementations are small frozen dataclasses, so that records pickle cheaply and have a stable repr.
    """

    def read(self, source_size: tuple[int, int], circle: Circle) -> np.ndarray:
        """Boolean (h, w) spanning the whole photograph, at any resolution. All false means absent."""


ScaleKind = Literal["icdr", "any-dr", "referable", "binary", "numbered"]
# Where `ImageRecord.labels` keeps the 0 or 1 of a scale that has two values.
TWO_VALUED = {"any-dr": "any_dr", "referable": "referable", "binary": "positive"}


@dataclass(frozen=True, slots=True)
class GradeScale:
    """What a dataset's labels mean. `binary` and `numbered` ones do not say, and may or may not be grades."""

    kind: ScaleKind = "icdr"
    highest: int = 4
    grade_classes: tuple[int, ...] | None = None
    """The class of each ICDR grade, for a model that has three or four."""
    source: str = field(default="the dataset", compare=False)


@dataclass(frozen=True, slots=True)
class ImageRecord:
    """One photograph, without pixels. A region missing from `masks` is not annotated."""

    image_id: str
    path: str
    patient: str
    eye: Literal["left", "right"] | None = None
    split: str | None = None
    grade: int | None = None
    """0 always means no DR, and more means some. So a label that says only `not referable` gives none."""
    labels: Mapping[str, int] = field(default_factory=dict)
    masks: Mapping[str, MaskReference] = field(default_factory=dict)
    bits: int = field(default=16, kw_only=True, repr=False)
    """The depth at which it is read, if it is a 16-bit file that does not state its own."""
    columns: Mapping[str, str] = field(default_factory=dict)
    """Its row in the label table, as text, by header."""
    disc_centre: MaskReference | None = field(default=None, repr=False)
    """A mask of the disc's middle alone. Training can use it, and an audit cannot."""
    scale: GradeScale = field(default=GradeScale(), repr=False)

    @property
    def label(self) -> int | None:
        """Its grade or, on a scale that has two values, its 0 or 1."""
        return self.labels.get(TWO_VALUED[self.scale.kind]) if self.scale.kind in TWO_VALUED else self.grade


@dataclass
class Dataset:
    """Photographs, and plain sentences on whatever the user should know about how they were read.

    A note names only its first few items. `findings` has every (subject, item).
    `readings` are those of the notes that only say what was read, and point to nothing amiss.
    """

    records: list[ImageRecord] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    findings: list[tuple[str, str]] = field(default_factory=list)
    readings: list[str] = field(default_factory=list)

    def say(self, reading: str) -> None:
        self.notes.append(reading)
        self.readings.append(reading)

    def note(self, subject: str, names: Collection[str]) -> None:
        """Report `names`, if there are any, with their count and the first few."""
        if names := [readable(name) for name in names]:
            self.findings += [(subject, name) for name in names]
            more = f" and {len(names) - 5:,} more" if len(names) > 5 else ""
            self.notes.append(f"{subject} ({len(names):,}): {', '.join(names[:5])}{more}.")

    def annotate(self, masks: Callable[[str], Mapping[str, MaskReference]]) -> None:
        """Give each photograph the masks that go with its lower-case stem."""
        self.records = [
            replace(record, masks={**record.masks, **masks(Path(record.path).stem.lower())})
            for record in self.records
        ]

    def extend(self, other: "Dataset") -> None:
        self.records += other.records
        self.notes += other.notes
        self.findings += other.findings
        self.readings += other.readings
