"""DeepDRiD's regular fundus photographs: two fields of each eye."""

from pathlib import Path

from fundus_audit.datasets.files import find, photographs_in, require
from fundus_audit.datasets.labels import attach_labels
from fundus_audit.datasets.record import Dataset
from fundus_audit.datasets.selection import DataSettings
from fundus_audit.datasets.tables import Row, read_table

_COLUMNS = {
    "image": ("image id",),
    "patient": ("patient id",),
    "left": ("left eye DR level",),
    "right": ("right eye DR level",),
}
_QUALITIES = {"1": "good", "0": "reject"}


def read_deepdrid(root: Path, settings: DataSettings) -> Dataset:
    require(root, "regular-fundus-*")
    dataset = Dataset()
    for split, word in {"train": "training", "validation": "validation"}.items():
        if folder := find(root, f"regular-fundus-{word}"):
            found = photographs_in(require(folder, "images"), "deepdrid", split)
            rows = read_table(
                require(folder, f"regular-fundus-{word}.csv"), _COLUMNS, {"overall quality": ()}
            )
            found.say(f"Read regular-fundus-{word}.csv: grades from each eye's `DR_Level`.")
            attach_labels(found, [_as_labels(row) for row in rows])
            dataset.extend(found)
    return dataset


def _as_labels(row: Row) -> Row:
    eye = "left" if "_l" in row["image"].lower() else "right"
    quality = _QUALITIES.get(row["overall quality"].removesuffix(".0"), row["overall quality"])
    grade = row[eye] or row["left"] or row["right"]  # A few rows have theirs in the other eye's column.
    return row.having(eye=eye, grade=grade, patient=f"deepdrid/{row['patient']}", quality=quality)
