"""From data settings to records."""

from collections.abc import Callable
from pathlib import Path

from fundus_audit.datasets.annotations import attach_masks, attach_points
from fundus_audit.datasets.labels import attach_labels, read_labels, split_name
from fundus_audit.datasets.layouts import (
    aptos,
    ddr,
    deepdrid,
    diaretdb1,
    drive,
    e_ophtha,
    eyepacs,
    fgadr,
    folder,
    hrf,
    idrid,
    messidor,
    odir,
    palm,
    retinal_lesions,
)
from fundus_audit.datasets.record import Dataset
from fundus_audit.datasets.remote import listed
from fundus_audit.datasets.selection import DataSettings
from fundus_audit.datasets.splits import attach_splits, hold_out_patients, shared_patients, shuffle_key
from fundus_audit.datasets.tables import plain
from fundus_audit.datasets.unstated_depth import attach_depth
from fundus_models.errors import InputError

LAYOUTS: dict[str, Callable[[Path, DataSettings], Dataset]] = {
    "folder": folder.read_folder,
    "aptos": aptos.read_aptos,
    "ddr-grading": ddr.read_grading,
    "ddr-segmentation": ddr.read_segmentation,
    "deepdrid": deepdrid.read_deepdrid,
    "diaretdb1": diaretdb1.read_diaretdb1,
    "drive": drive.read_drive,
    "e-ophtha": e_ophtha.read_e_ophtha,
    "eyepacs": eyepacs.read_eyepacs,
    "eyeq": eyepacs.read_eyeq,
    "fgadr": fgadr.read_fgadr,
    "hrf": hrf.read_hrf,
    "idrid-grading": idrid.read_grading,
    "idrid-segmentation": idrid.read_segmentation,
    "messidor-2": messidor.read_messidor,
    "odir": odir.read_odir,
    "palm": palm.read_palm,
    "retinal-lesions": retinal_lesions.read_retinal_lesions,
}


def read_dataset(settings: DataSettings) -> Dataset:
    """The chosen photographs, with absolute paths and in a stable order. No photograph is decoded."""
    layout = next((name for name in LAYOUTS if plain(name) == plain(settings.dataset)), None)
    if not layout:
        raise InputError(f"There is no layout {settings.dataset!r}. Choose from {', '.join(LAYOUTS)}.")
    if settings.annotator and layout not in {"diaretdb1", "drive"}:
        raise InputError(f"--dataset {layout} has one set of masks. Leave out --annotator.")
    dataset = Dataset()
    root = _root(settings, layout, dataset)
    given = _resolved(settings)
    beside = folder.annotations_beside(root) if layout == "folder" else {}
    settings = given.model_copy(
        update={name: path for name, path in beside.items() if not getattr(given, name)}
    )
    dataset.extend(LAYOUTS[layout](root, settings))
    if not dataset.records:
        problem = f"There are no photographs under {root} in the layout {layout}. Check --data and --dataset."
        raise InputError(" ".join([problem, *dataset.notes]))
    return _annotate(dataset, settings)


def annotate(dataset: Dataset, settings: DataSettings) -> Dataset:
    """Attach the labels, splits and masks of `settings` to photographs that were not read from a folder."""
    return _annotate(dataset, _resolved(settings))


def _resolved(settings: DataSettings) -> DataSettings:
    paths = {name: listed(value) for name, value in settings if isinstance(value, Path) and name != "data"}
    return settings.model_copy(update={**paths, "split": settings.split and split_name(settings.split)})


def _annotate(dataset: Dataset, settings: DataSettings) -> Dataset:
    if settings.labels:
        rows = read_labels(settings.labels, settings.grade_column)
        if not attach_labels(dataset, rows, settings.split):
            raise InputError(
                f"No row of {settings.labels} names a photograph: it begins with {rows[0]['image']!r}, and "
                f"the first file is {dataset.records[0].path}. Check --labels and --data."
            )
    if settings.splits:
        attach_splits(dataset, settings.splits)
    if settings.test_share:
        hold_out_patients(dataset, settings.test_share)
    if settings.masks:
        attach_masks(dataset, settings.masks, settings)
    if settings.points:
        attach_points(dataset, settings.points, settings)
    dataset.note("Patients with photographs in more than one split", shared_patients(dataset.records))
    attach_depth(dataset)
    _select(dataset, settings)
    return dataset


def _root(settings: DataSettings, layout: str, dataset: Dataset) -> Path:
    if settings.data is not None:
        if not (root := listed(settings.data)).is_dir():
            raise InputError(f"{root} is not a folder. Point --data at the folder of photographs.")
        return root
    if layout != "folder":
        raise InputError(f"--dataset {layout} needs --data, the folder that holds it.")
    from fundus_audit.datasets.sample import cached_sample

    dataset.notes.append("No --data was given, so this is the built-in sample of generated photographs.")
    return cached_sample()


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
