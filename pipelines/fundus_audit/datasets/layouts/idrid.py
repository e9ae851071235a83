"""IDRiD: its grading and segmentation parts."""

from pathlib import Path

from fundus_audit.datasets.annotations import attach_disc_centres, attach_foveae
from fundus_audit.datasets.files import find, find_beside, photographs_in, pictures, require
from fundus_audit.datasets.labels import attach_label_file
from fundus_audit.datasets.mask_references import MaskFile, file_or_absent
from fundus_audit.datasets.record import Dataset, MaskReference
from fundus_audit.datasets.selection import DataSettings

_SPLITS = {"train": "training", "test": "testing"}
_SIZE = (4288, 2848)


def read_grading(root: Path, settings: DataSettings) -> Dataset:
    part, dataset = require(root, "*disease?grading"), Dataset()
    localisation = find_beside(part, root, "*locali?ation") or root
    for split, word in _SPLITS.items():
        if folder := find(require(part, "*original?images"), f"*{word}?set"):
            found = photographs_in(folder, "idrid-grading", split)
            attach_label_file(found, part, settings, f"*{word}?labels.csv")
            if centres := find(localisation, f"*fovea_center_{word}*.csv"):
                attach_foveae(found, centres, _SIZE)
            if centres := find(localisation, f"*od_center_{word}*.csv"):
                attach_disc_centres(found, centres, _SIZE)
            dataset.extend(found)
    return dataset


def read_segmentation(root: Path, settings: DataSettings) -> Dataset:
    part, dataset = require(root, "a.*segmentation", "*segmentation"), Dataset()
    files = pictures(require(part, "*groundtruths"))
    # A lesion with no file is absent, unless this copy lacks that lesion's files altogether.
    lesions = [one for one in ("MA", "HE", "EX", "SE") if any(name.endswith(one.lower()) for name in files)]

    def masks(stem: str) -> dict[str, MaskReference]:
        marked = {lesion: file_or_absent(files.get(f"{stem}_{lesion.lower()}")) for lesion in lesions}
        return marked | ({"OD": MaskFile(files[f"{stem}_od"])} if f"{stem}_od" in files else {})

    for split, word in _SPLITS.items():
        if folder := find(require(part, "*original?images"), f"*{word}?set"):
            dataset.extend(photographs_in(folder, "idrid-segmentation", split))
    dataset.annotate(masks)
    return dataset
