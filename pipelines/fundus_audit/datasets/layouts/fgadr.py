"""FGADR's Seg-set: six lesion types and a grade."""

from pathlib import Path

from fundus_audit.datasets.annotations import attach_mask_files
from fundus_audit.datasets.files import find, photographs_in, pictures, require
from fundus_audit.datasets.labels import attach_labels
from fundus_audit.datasets.record import Dataset
from fundus_audit.datasets.selection import DataSettings
from fundus_audit.datasets.tables import read_list

_FOLDERS = {
    "MA": "microaneurysms_masks",
    "HE": "hemohedge_masks",
    "EX": "hardexudate_masks",
    "SE": "softexudate_masks",
    "IRMA": "irma_masks",
    "NV": "neovascularization_masks",
}


def read_fgadr(root: Path, settings: DataSettings) -> Dataset:
    dataset = photographs_in(require(root, "original_images"), "fgadr")
    dataset.say("Read DR_Seg_Grading_Label.csv: grades from its second column.")
    attach_labels(dataset, read_list(require(root, "dr_seg_grading_label.csv"), ("image", "grade")))
    for lesion, name in _FOLDERS.items():
        if folder := find(root, name):
            attach_mask_files(dataset, lesion, pictures(folder), absent=True)
    return dataset
