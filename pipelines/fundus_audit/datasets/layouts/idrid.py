"""IDRiD (Porwal et al., 2018): its grading and segmentation parts."""

from dataclasses import replace
from pathlib import Path

from fundus_audit.datasets.files import find, photographs_in, pictures, require
from fundus_audit.datasets.labels import attach_labels, read_labels
from fundus_audit.datasets.masks import MaskFile, Points, file_or_absent
from fundus_audit.datasets.record import Dataset
from fundus_audit.datasets.tables import read_table
from fundus_models.regions import MACULA_RADIUS

_SPLITS = {"train": "training", "test": "testing"}
_SIZE = (4288, 2848)


def read_grading(root: Path) -> Dataset:
    part, dataset = require(root, "*disease?grading"), Dataset()
    for split, word in _SPLITS.items():
        if folder := find(require(part, "*original?images"), f"*{word}?set"):
            found = photographs_in(folder, "idrid-grading", split)
            attach_labels(found, read_labels(require(part, f"*{word}?labels.csv")))
            if centres := find(root, f"*fovea_center_{word}*.csv"):
                _attach_foveae(found, centres)
            dataset.extend(found)
    return dataset


def read_segmentation(root: Path) -> Dataset:
    part, dataset = require(root, "a.*segmentation", "*segmentation"), Dataset()
    for split, word in _SPLITS.items():
        if folder := find(require(part, "*original?images"), f"*{word}?set"):
            found = photographs_in(folder, "idrid-segmentation", split)
            truth = require(require(part, "*groundtruths"), f"*{word}?set")
            files = pictures(truth)
            # A lesion with no file is absent, unless this copy lacks that lesion's files altogether.
            lesions = [r for r in ("MA", "HE", "EX", "SE") if any(n.endswith(f"_{r.lower()}") for n in files)]
            for position, record in enumerate(found.records):
                stem = Path(record.path).stem.lower()
                masks = {lesion: file_or_absent(files.get(f"{stem}_{lesion.lower()}")) for lesion in lesions}
                if disc := files.get(f"{stem}_od"):
                    masks["OD"] = MaskFile(disc)
                found.records[position] = replace(record, masks=masks)
            dataset.extend(found)
    return dataset


def _attach_foveae(dataset: Dataset, path: Path) -> None:
    rows = read_table(path, {"image": ("image no",), "x": ("x coordinate",), "y": ("y coordinate",)})
    centres = {row["image"]: (row.number("x"), row.number("y")) for row in rows}
    for position, record in enumerate(dataset.records):
        if centre := centres.get(Path(record.path).stem):
            dataset.records[position] = replace(record, masks={"MC": Points((centre,), MACULA_RADIUS, _SIZE)})
