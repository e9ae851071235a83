"""Find a dataset's folders and files, whatever their letter case."""

import os
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path

from fundus_audit.datasets.record import Dataset, ImageRecord
from fundus_models.errors import InputError
from fundus_models.imaging.decode import is_dicom
from fundus_models.storage import local_file, readable

PHOTOGRAPH_SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".tif", ".tiff", ".bmp", ".ppm", ".gif", ".webp", ".jp2"),
    *(".dcm", ".dicom"),
}
_SYSTEM_NAMES = {"__macosx", "thumbs.db", "desktop.ini", "$recycle.bin", "@eadir"}
_DOCUMENT_SUFFIXES = {".csv", ".tsv", ".xlsx", ".txt", ".md", ".json", ".yaml", ".xml"}
_ARCHIVE = re.compile(r"\.(zip|7z|rar|tar|t?gz|z\d\d|\d{3}|part|crdownload)$")
_EYE_NAME = re.compile(r"(.+)[_ -](left|right)", re.IGNORECASE)
_SEARCH_DEPTH = 4


def entries(folder: str | Path) -> list[os.DirEntry[str]]:
    """A folder's contents by name, without hidden and system files."""
    try:
        found = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError as error:
        raise InputError(f"Cannot list {folder}: {error.strerror}. Check the path.") from error
    return [e for e in found if not e.name.startswith((".", "~$")) and e.name.lower() not in _SYSTEM_NAMES]


def walk(folder: str | Path, skip: frozenset[str] = frozenset()) -> Iterator[os.DirEntry[str]]:
    """Every file under a folder, leaving out the folders whose real paths are in `skip`."""
    skip |= {os.path.realpath(folder)}  # Links are followed, but never back to a parent.
    for entry in entries(folder):
        if not entry.is_dir():
            yield entry
        elif os.path.realpath(entry) not in skip:
            yield from walk(entry.path, skip)


def find(root: Path, *patterns: str) -> Path | None:
    """The shallowest file or folder, `root` included, whose name matches a lower-case wildcard pattern.

    Archives unpack with extra levels, so users cannot be expected to name one exact folder.
    """
    level = [(root.name, str(root), root.is_dir())]
    for _ in range(_SEARCH_DEPTH + 1):
        for pattern in patterns:
            for name, path, _ in level:
                if fnmatchcase(name.lower(), pattern) and not _ARCHIVE.search(name.lower()):
                    return Path(path)
        level = [(e.name, e.path, e.is_dir()) for _, path, is_dir in level if is_dir for e in entries(path)]
    return None


def require(root: Path, *patterns: str) -> Path:
    if found := find(root, *patterns):
        return found
    raise InputError(
        f"Nothing named {' or '.join(map(repr, patterns))} is under {root}. "
        "Point --data at the unpacked dataset, and check --dataset."
    )


def split_suffix(name: str) -> tuple[str, str]:
    """A name without its extension, if that is a picture's, and that extension in lower case."""
    stem, dot, suffix = name.rpartition(".")
    return (stem, dot + suffix.lower()) if dot + suffix.lower() in PHOTOGRAPH_SUFFIXES else (name, "")


def pictures(folder: Path | None) -> dict[str, str]:
    """The path of each picture under a folder, by its lower-case stem."""
    named = ((split_suffix(entry.name), entry.path) for entry in walk(folder)) if folder else ()
    return {stem.lower(): path for (stem, suffix), path in named if suffix}


def photographs_in(
    folder: Path, dataset: str = "", split: str | None = None, skip: frozenset[str] = frozenset()
) -> Dataset:
    """A record for each photograph under a folder, and notes on the other files there.

    Its id is `dataset/split/stem`, or with no dataset its relative path without the extension.
    """
    paths: dict[str, list[str]] = {}
    empty, archives, others = [], [], []
    for entry in walk(folder, skip):
        relative = entry.path[len(str(folder)) :].replace(os.sep, "/").lstrip("/")
        stem, suffix = split_suffix(entry.name if dataset else relative)
        if suffix or _is_bare_dicom(entry):
            paths.setdefault(stem, []).append(relative)
            if not entry.is_file() or not entry.stat().st_size:
                empty.append(relative)
        elif _ARCHIVE.search(entry.name.lower()):
            archives.append(relative)
        elif Path(entry.name).suffix.lower() not in _DOCUMENT_SUFFIXES:
            others.append(relative)
    found = Dataset()
    for stem, namesakes in paths.items():
        for relative in namesakes:
            name = stem if len(namesakes) == 1 else relative
            image_id = "/".join(filter(None, (dataset, split, name)))
            found.records.append(photograph_record(image_id, f"{folder}/{relative}", stem, dataset, split))
    found.note("Empty files or broken links, which will fail", empty)
    found.note("Archives or archive parts, which must be unpacked to be read", archives)
    found.note("Files left out because they are not in a photograph format", others)
    return found


def photograph_record(
    image_id: str, path: str, stem: str, dataset: str = "", split: str | None = None
) -> ImageRecord:
    """A stem such as `12_left` gives the patient and the eye. Otherwise each is a patient of its own."""
    image_id, stem = readable(image_id), readable(stem)
    if not (named := _EYE_NAME.fullmatch(stem)):
        return ImageRecord(image_id, path, image_id, None, split)
    # Without the folders, so that a patient with an eye in each of two splits is seen to be one.
    patient = "/".join(filter(None, (dataset, named[1].rpartition("/")[2]))) or image_id
    return ImageRecord(image_id, path, patient, "left" if named[2].lower() == "left" else "right", split)


def _is_bare_dicom(entry: os.DirEntry[str]) -> bool:
    """Archives export DICOM files with no extension, or named by a dotted number."""
    suffix = Path(entry.name).suffix
    if (suffix and not suffix[1:].isdigit()) or entry.name == "DICOMDIR":
        return False
    if not (entry.is_file() and os.access(entry, os.R_OK)):
        return False
    with local_file(entry.path) as file:
        return is_dicom(file)
