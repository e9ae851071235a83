"""Retinal-Lesions: eight lesion types on cropped copies of EyePACS photographs."""

from pathlib import Path

from fundus_audit.datasets.files import entries, photographs_in, pictures, require
from fundus_audit.datasets.labels import attach_label_file
from fundus_audit.datasets.mask_references import file_or_absent
from fundus_audit.datasets.record import Dataset, MaskReference
from fundus_audit.datasets.selection import DataSettings

_FILES = {
    "MA": "microaneurysm",
    "HE": "retinal_hemorrhage",
    "EX": "hard_exudate",
    "SE": "cotton_wool_spots",
    "vHE": "vitreous_hemorrhage",
    "pHE": "preretinal_hemorrhage",
    "NV": "neovascularization",
    "FP": "fibrous_proliferation",
}
_LESION_LEVEL = 128  # The authors paint what they exclude in 127.


def read_retinal_lesions(root: Path, settings: DataSettings) -> Dataset:
    """The grade is the authors' own, not Kaggle's."""
    dataset = photographs_in(require(root, "images_896x896"), "retinal-lesions")
    folders = {entry.name.lower(): Path(entry) for entry in entries(require(root, "lesion_segs_896x896"))}

    def masks(stem: str) -> dict[str, MaskReference]:
        files = pictures(folders.get(stem))
        return {lesion: file_or_absent(files.get(name), _LESION_LEVEL) for lesion, name in _FILES.items()}

    dataset.annotate(masks)
    attach_label_file(dataset, root, settings, "dr_grades.csv", grade_column="our label")
    return dataset
