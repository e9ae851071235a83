"""From data settings to records."""

from collections.abc import Callable
from pathlib import Path

from fundus_audit.datasets.annotations import attach_masks, attach_points
from fundus_audit.datasets.files import entries
from fundus_audit.datasets.labels import attach_labels, read_labels, split_name
from fundus_audit.datasets.layouts import eyepacs, folder, idrid
from fundus_audit.datasets.record import Dataset
from fundus_audit.datasets.settings import DataSettings
from fundus_audit.datasets.splits import attach_splits, shared_patients, shuffle_key
from fundus_models.errors import InputError

LAYOUTS: dict[str, Callable[[Path], Dataset]] = {
    "folder": folder.read_folder,
    "eyepacs": eyepacs.read_eyepacs,
    "idrid-grading": idrid.read_grading,
    "idrid-segmentation": idrid.read_segmentation,
}


def read_dataset(settings: DataSettings) -> Dataset:
    """The chosen photographs, with absolute paths and in a stable order. No photograph is decoded."""
    layout = settings.dataset.strip().lower().replace("_", "-")
    if layout not in LAYOUTS:
        raise InputError(f"There is no layout {settings.dataset!r}. Choose from {', '.join(LAYOUTS)}.")
    settings = settings.model_copy(update={"split": settings.split and split_name(settings.split)})
    dataset = Dataset()
    if settings.data is not None:
        root = _absolute(settings.data)
    elif layout == "folder":
        from fundus_audit.datasets.sample import cached_sample

        root = cached_sample()
        dataset.notes.append("No --data was given, so this is the built-in sample of generated photographs.")
    else:
        raise InputError(f"--dataset {layout} needs --data, the folder that holds it.")
    if not root.is_dir():
        raise InputError(f"{root} is not a folder. Point --data at the folder of photographs.")

    labels, masks = (path and _absolute(path) for path in (settings.labels, settings.masks))
    if layout == "folder":
        beside = {entry.name.lower(): Path(entry) for entry in entries(root)}
        labels = labels or beside.get("labels.csv") or beside.get("labels.xlsx") or beside.get("labels.tsv")
        masks = masks or beside.get("masks")
        dataset.extend(folder.read_folder(root, masks))
    else:
        dataset.extend(LAYOUTS[layout](root))
    if not dataset.records:
        raise InputError(" ".join([f"There are no photographs under {root}. Check --data.", *dataset.notes]))

    if labels:
        rows = read_labels(labels, settings.grade_column)
        if not attach_labels(dataset, rows, settings.split):
            raise InputError(
                f"No row of {labels} names a photograph under {root}: it has {rows[0]['image']!r}, "
                f"and the first file is {Path(dataset.records[0].path).name}. Check --labels and --data."
            )
    if settings.splits:
        attach_splits(dataset, _absolute(settings.splits))
    if masks:
        attach_masks(dataset, masks, settings)
    if settings.points:
        attach_points(dataset, _absolute(settings.points), settings)
    dataset.note("Patients with photographs in more than one split", shared_patients(dataset.records))
    _select(dataset, settings)
    return dataset


def _absolute(path: Path) -> Path:
    return path.expanduser().resolve()


def _select(dataset: Dataset, settings: DataSettings) -> None:
    if settings.split:
        splits = sorted({record.split for record in dataset.records if record.split})
        if settings.split not in splits:
            remedy = f"Choose from {', '.join(splits)}" if splits else "Leave out --split, or give --splits"
            raise InputError(f"No photograph is in the split {settings.split!r}. {remedy}.")
        dataset.records = [record for record in dataset.records if record.split == settings.split]
    if settings.limit:
        chosen = set(
            sorted((record.image_id for record in dataset.records), key=shuffle_key)[: settings.limit]
        )
        dataset.records = [record for record in dataset.records if record.image_id in chosen]
