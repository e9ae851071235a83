"""PALM: optic disc masks, black on white, and fovea centres."""

from pathlib import Path

from fundus_audit.datasets.annotations import attach_foveae
from fundus_audit.datasets.files import entries, find, photographs_in, require, walk
from fundus_audit.datasets.mask_references import MaskFile
from fundus_audit.datasets.record import Dataset
from fundus_audit.datasets.selection import DataSettings

_SPLITS = {
    "train": ("training", "fovea_location.xlsx"),
    "validation": ("validation", "pm_label_and_fovea_location.xlsx"),
}


def read_palm(root: Path, settings: DataSettings) -> Dataset:
    require(root, "palm-training400", "palm-validation400")
    discs = {
        Path(file).stem.lower(): file.path
        for file in walk(root)
        if Path(file).parent.name.lower() == "disc_masks"
    }
    dataset = Dataset()
    for split, (word, table) in _SPLITS.items():
        if folder := find(root, f"palm-{word}400"):
            # The archive may unpack to a folder of the same name that holds the masks too.
            inner = [Path(entry) for entry in entries(folder) if entry.name == folder.name]
            found = photographs_in(inner[0] if inner else folder, "palm", split)
            if centres := find(root, table):
                attach_foveae(found, centres)
            dataset.extend(found)
    dataset.annotate(
        lambda stem: {"OD": MaskFile(discs[stem], level=128, inverted=True)} if stem in discs else {}
    )
    return dataset
