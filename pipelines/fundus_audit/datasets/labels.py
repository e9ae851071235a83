"""Attach a table's grades, patients, eyes and splits to photographs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from fundus_audit.datasets.files import find
from fundus_audit.datasets.names import NameIndex
from fundus_audit.datasets.record import Dataset
from fundus_audit.datasets.selection import DataSettings
from fundus_audit.datasets.tables import Row, plain, read_table
from fundus_models.errors import InputError

IMAGE_HEADERS = (
    *("image_id", "image name", "filename", "file", "id_code", "image file", "image path", "file path"),
    *("path", "img", "img name", "image no", "photograph", "photo", "images", "name", "id"),
)
PATIENT_HEADERS = ("patient id", "subject", "subject id", "participant", "participant id")
SPLIT_HEADERS = ("set", "subset", "partition")
_HEADERS = {
    "grade": (
        *("DR grade", "retinopathy grade", "adjudicated_dr_grade", "level", "DR level", "ICDR", "ICDR grade"),
        *("DR severity", "severity", "diagnosis", "DR", "retinopathy", "DR stage", "stage", "label", "class"),
    ),
    "patient": PATIENT_HEADERS,
    "eye": ("laterality", "side"),
    "split": SPLIT_HEADERS,
    "edema": ("risk of macular edema", "adjudicated_dme", "DME", "oedema", "macular edema"),
    "quality": (),
}
_FIELDS = ("grade", "patient", "eye", "split")


def _words(meanings: Mapping[Any, str]) -> dict[str, Any]:
    return {word: meaning for meaning, words in meanings.items() for word in words.split()}


_GRADES = _words(
    {
        0: "none no nodr normal healthy noretinopathy noapparentretinopathy noapparentdr",
        1: "mild milddr mildnpdr mildnonproliferative mildnonproliferativedr",
        2: "moderate moderatedr moderatenpdr moderatenonproliferative moderatenonproliferativedr",
        3: "severe severedr severenpdr severenonproliferative severenonproliferativedr",
        4: "proliferative proliferativedr proliferatedr pdr",
        None: "ungradable ungradeable",
    }
)
_SPLITS = _words({"train": "training", "validation": "val valid dev", "test": "testing"})
_EYES = _words({"left": "left l os le lefteye", "right": "right r od re righteye"})
_QUALITIES = _words({0: "good", 1: "usable", 2: "reject"})


def split_name(text: str) -> str:
    """`train`, `validation` or `test` for their usual spellings; any other name in lower case."""
    return _SPLITS.get(plain(text).removesuffix("set"), text.strip().lower())


def read_labels(path: Path, grade_column: str | None = None) -> list[Row]:
    """The rows of a label table, with whichever of the usual columns it has."""
    if grade_column:
        optional = {name: headers for name, headers in _HEADERS.items() if name != "grade"}
        rows = read_table(path, {"image": IMAGE_HEADERS, "grades": (grade_column,)}, optional)
        return [row.having(grade=row["grades"]) for row in rows]
    rows = read_table(path, {"image": IMAGE_HEADERS}, _HEADERS)
    if not rows:
        raise InputError(f"{path} has no rows under its header.")
    if rows[0].cells.keys() == {"image"}:
        raise InputError(f"{path} has no column of grades. Head it `grade`, or name it with --grade-column.")
    return rows


def attach_label_file(dataset: Dataset, root: Path, settings: DataSettings, *patterns: str) -> None:
    """Attach a layout's own label table. Its absence is worth a note unless --labels stands in."""
    if path := find(root, *patterns):
        attach_labels(dataset, read_labels(path))
    elif not settings.labels:
        dataset.notes.append(
            f"No table named {' or '.join(patterns)} is under {root}, so grades are missing."
        )


def attach_labels(dataset: Dataset, rows: Sequence[Row], split: str | None = None) -> int:
    """Give each photograph what its row says, note every mismatch, and count those that had a row."""
    if not rows:
        return 0
    index, source = NameIndex(dataset.records, split), rows[0].path.name
    said: dict[int, tuple[Row, dict[str, Any]]] = {}
    missing, repeated = [], []
    for row, values in zip(rows, _parse(rows, dataset), strict=True):
        if not row["image"]:
            raise row.error("the image's name is blank. Fill it in or delete the row.")
        position = index.find(row["image"], f"{row.path}, row {row.line}", values.get("split"))
        if position is None:
            missing.append(row["image"])
        elif position not in said:
            said[position] = row, values
        elif said[position][1] == values:
            repeated.append(row["image"])
            first = said[position][0].whole  # Where the two rows disagree, neither is believed.
            first |= {title: "" for title, cell in row.whole.items() if first.get(title) != cell}
        else:
            raise row.error(f"{row['image']} has other labels in row {said[position][0].line}. Keep one.")
    for position, (row, values) in said.items():
        record = dataset.records[position]
        fields = {name: values.pop(name) for name in _FIELDS if name in values}
        labels, columns = {**record.labels, **values}, {**record.columns, **row.whole}
        dataset.records[position] = replace(record, **fields, labels=labels, columns=columns)
    dataset.note(f"Rows of {source} whose photograph is missing", missing)
    dataset.note(f"Rows of {source} that repeat an earlier one", repeated)
    unlisted = [
        record.image_id
        for position, record in enumerate(dataset.records)
        if position not in said and (split is None or record.split == split)
    ]
    dataset.note(f"Photographs with no row in {source}", unlisted)
    if "grade" in rows[0].cells:
        ungraded = [row["image"] for position, (row, _) in said.items() if _grade(row) is None]
        dataset.note(f"Photographs with a blank or ungradable grade in {source}", ungraded)
    return len(said)


def _parse(rows: Sequence[Row], dataset: Dataset) -> list[dict[str, Any]]:
    """Each row's values by field or label name. A bad grade is an error; a bad extra column is noted."""
    parsed: list[dict[str, Any]] = [{"grade": _grade(row)} if "grade" in row.cells else {} for row in rows]
    if len(rows) >= 1000 and all(values.get("grade") == 0 for values in parsed):
        raise InputError(
            f"Every grade in {rows[0].path} is 0, as in Kaggle's sample submission. Give the solution file "
            "instead or, if these eyes really are all healthy, leave the grades out."
        )
    if len(rows) > 1 and all(values.get("grade") == 0 for values in parsed):
        dataset.notes.append(f"Every grade in {rows[0].path.name} is 0. Is it a sample submission?")
    readers: dict[str, Callable[[Row], Any]] = {
        "patient": lambda row: row["patient"],
        "split": lambda row: split_name(row["split"]),
        "eye": lambda row: _choice(row, "eye", _EYES, 0),
        "edema": lambda row: _choice(row, "edema", {"no": 0, "yes": 1}, 3),
        "quality": lambda row: _choice(row, "quality", _QUALITIES, 3),
    }
    for name, read in readers.items():
        try:
            column = [(values, read(row)) for values, row in zip(parsed, rows, strict=True) if row[name]]
        except InputError as error:
            dataset.notes.append(f"The {name} column was left out. {error}")
            continue
        for values, value in column:
            values[name] = value
    return parsed


def _grade(row: Row) -> int | None:
    return _choice(row, "grade", _GRADES, 5) if row["grade"] else None


def _choice(row: Row, column: str, words: Mapping[str, Any], classes: int) -> Any:
    """What a word means, or a class number below `classes`."""
    if (word := plain(row[column])) in words:
        return words[word]
    if word[:1].isdecimal() and words.get(word[1:]) == int(word[0]):  # as in "2 - Moderate"
        return int(word[0])
    if classes and word.replace("e", "", 1).isdigit() and 0 <= (number := row.integer(column)) < classes:
        return number
    examples = {meaning: word for word, meaning in reversed([*words.items()])}
    numbers = f"0 to {classes - 1}, or " if classes else ""
    raise row.error(f"{column} is {row[column]!r}. Write {numbers}{', '.join(reversed(examples.values()))}.")
