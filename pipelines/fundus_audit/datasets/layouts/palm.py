"""PALM: optic disc masks, black on white, and fovea centres. It was published twice, in two layouts."""

from pathlib import Path

from fundus_audit.datasets.annotations import attach_foveae
from fundus_audit.datasets.files import entries, find, find_all, photographs_in, pictures, require
from fundus_audit.datasets.mask_references import MaskFile
from fundus_audit.datasets.record import Dataset
from fundus_audit.datasets.selection import DataSettings

_SPLITS = {"train": "training", "validation": "validation", "test": "testing"}
_CHALLENGE_TABLES = {"train": "fovea_location.xlsx", "validation": "pm_label_and_fovea_location.xlsx"}


def read_palm(root: Path, settings: DataSettings) -> Dataset:
    dataset = Dataset()
    for split, word in _SPLITS.items():
        folder, centres = _challenge_part(root, split) or _later_part(root, word) or (None, None)
        if folder:
            found = photographs_in(folder, "palm", split)
            if centres:
                attach_foveae(found, centres)
            dataset.extend(found)
    if not dataset.records:
        require(root, "palm-training400", "training")
    discs = {stem: path for each in find_all(root, "disc?masks") for stem, path in pictures(each).items()}
    dataset.annotate(
        lambda stem: {"OD": MaskFile(discs[stem], level=128, inverted=True)} if stem in discs else {}
    )
    return dataset


def _challenge_part(root: Path, split: str) -> tuple[Path, Path | None] | None:
    """The photographs' folder, such as `PALM-Training400`, and the table of foveae."""
    if split not in _CHALLENGE_TABLES or not (folder := find(root, f"palm-{_SPLITS[split]}400")):
        return None
    # The archive may unpack to a folder of the same name that holds the masks too.
    inner = [Path(entry) for entry in entries(folder) if entry.name == folder.name]
    return inner[0] if inner else folder, find(root, _CHALLENGE_TABLES[split])


def _later_part(root: Path, word: str) -> tuple[Path, Path | None] | None:
    """The same for `PALM/Training/Images`."""
    for part in find_all(root, word):
        if (folder := find(part, "images")) and find(folder, "[hnpvt][0-9][0-9][0-9][0-9].*"):
            return folder, find(part, "fovea?locali?ation.xlsx")
    return None
