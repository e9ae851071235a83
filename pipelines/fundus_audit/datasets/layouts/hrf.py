"""HRF: healthy, glaucomatous and diabetic eyes, with vessel masks."""

from dataclasses import replace
from pathlib import Path

from fundus_audit.datasets.annotations import attach_mask_files
from fundus_audit.datasets.files import photographs_in, pictures, require
from fundus_audit.datasets.record import Dataset
from fundus_audit.datasets.selection import DataSettings


def read_hrf(root: Path, settings: DataSettings) -> Dataset:
    """Healthy and glaucomatous eyes get grade 0. The diabetic ones, named `_dr`, were given no grade."""
    vessels = require(root, "manual1")
    dataset = photographs_in(require(vessels.parent, "images"), "hrf", None)
    dataset.records = [
        replace(record, grade=0) if Path(record.path).stem.lower().endswith(("_h", "_g")) else record
        for record in dataset.records
    ]
    attach_mask_files(dataset, "vessels", pictures(vessels))
    return dataset
