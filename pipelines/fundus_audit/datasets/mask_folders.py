"""Find which photograph and region each file of a user's mask folder is of."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from fundus_audit.datasets.annotations import Marks, attach_marks, region_name
from fundus_audit.datasets.files import split_suffix, walk
from fundus_audit.datasets.mask_survey import Survey, survey_masks
from fundus_audit.datasets.names import NameIndex
from fundus_audit.datasets.record import Dataset
from fundus_audit.datasets.selection import DataSettings, parse_mask_values
from fundus_audit.datasets.tables import plain
from fundus_models.errors import InputError
from fundus_models.regions import CAMERA_TESTS, DERIVED, MARKABLE
from fundus_models.storage import readable

_TAKEN = {*DERIVED, *CAMERA_TESTS} - {"dust"}
_NO_FOLDER = "."


def cut_off_region(name: str) -> tuple[str, str | None]:
    """`IDRiD_01` and `MA` for `IDRiD_01_MA`, `IDRiD_01-microaneurysms` or `IDRiD_01/MA`. Else no name."""
    for mark in list(re.finditer(r"[_\-. /]", name))[-3:]:
        ending = name[mark.end() :]
        if ending[:1].isalpha() and "/" not in ending and (region := region_name(ending)):
            return name[: mark.start()], region
    return "", None


def attach_masks(dataset: Dataset, folder: Path, settings: DataSettings) -> None:
    """Read `REGION/NAME.png`, `NAME_REGION.png` or `NAME/REGION.png`, where the name is an id or a stem.

    A folder that names no known region is the user's own suspect, unless --mask-values gives its regions.
    """
    meanings = parse_mask_values(settings.mask_values) if settings.mask_values else {}
    groups: dict[str, dict[int, str]] = defaultdict(dict)
    unmatched = []
    for group, position, path in _files(dataset, folder, settings.split):
        if position is None:
            unmatched.append((group, split_suffix(path)[0].removeprefix(f"{folder}/")))
        elif (other := groups[group].setdefault(position, path)) != path:
            raise _two_masks(other, path)
    marks: Marks = defaultdict(dict)
    strangers, surveys = [], []
    for group, files in groups.items():
        survey = survey_masks(list(files.values()), group, meanings)
        if not (survey.regions or group in MARKABLE or _may_be_suspect(group, survey)):
            strangers.append(group)
            continue
        surveys.append(survey)
        for position, path in files.items():
            for region, reference in survey.references(path).items():
                if (known := marks[region].setdefault(position, reference)) != reference:
                    raise _two_masks(getattr(known, "path", ""), path)
    if not marks:
        raise InputError(
            f"No mask under {folder} matches a photograph and a region. Save each as REGION/NAME.png, where "
            f"NAME is the photograph's and REGION is one of {', '.join(MARKABLE)}. If one file holds several "
            "regions, give --mask-values, as in 1=MA,2=HE."
        )
    if all(survey.empty for survey in surveys):
        raise InputError(f"Every mask under {folder} is empty. Regions must be brighter than the background.")
    if meanings and not any(survey.regions for survey in surveys):
        raise InputError(
            f"No mask that was sampled under {folder} has the values of --mask-values. Check them."
        )
    for survey in surveys:
        if survey.regions:
            dataset.say(f"Read the masks of {survey.group} by --mask-values, as {', '.join(survey.regions)}.")
    strangers += sorted({group for group, _ in unmatched if group not in (*groups, *MARKABLE)})
    dataset.note("Mask folders left out, as neither one known region nor a suspect", strangers)
    dataset.note(
        f"Mask folders taken as suspected shortcuts, since they name none of {', '.join(MARKABLE)}",
        [region for region in marks if region not in MARKABLE],
    )
    dataset.note("Masks whose photograph is missing", [n for group, n in unmatched if group not in strangers])
    attach_marks(dataset, marks, settings)


def _files(dataset: Dataset, folder: Path, split: str | None) -> Iterator[tuple[str, int | None, str]]:
    """Each picture's region, or else its outermost folder; its photograph's position; and its path."""
    index = NameIndex(dataset.records, split)
    parents = {record.path.rpartition("/")[0] for record in dataset.records}
    with_photographs = {Path(parent).resolve() for parent in parents}
    photographs = {record.path for record in dataset.records}
    for file in walk(
        folder, lambda real, _: Path(real) in with_photographs and not region_name(Path(real).name)
    ):
        name, suffix = split_suffix(file.path.removeprefix(f"{folder}/"))
        if not suffix or file.path in photographs:
            continue
        *folders, stem = name.split("/")
        regions = [(depth, region) for depth, each in enumerate(folders) if (region := region_name(each))]
        if regions := [
            (depth, region) for depth, region in regions if index.find_if_plain(folders[depth]) is None
        ]:
            depth, group = regions[0]
            inner = "/".join([*folders[depth + 1 :], stem])
            outer = "/".join([*folders[:depth], inner])
            yield group, _first_match(index, [outer, inner], file.path, group), file.path
            continue
        inner = "/".join([*folders[1:], stem])
        before, region = cut_off_region(name)
        position = _first_match(index, [name, inner], file.path)
        if position is None and region:
            yield region, _first_match(index, [before, before.partition("/")[2]], file.path), file.path
        elif folders:
            group = "dust" if plain(folders[0]) == "dust" else readable(folders[0])
            yield group, _first_match(index, [name, inner], file.path, group), file.path
        else:
            yield region_name(folder.name) or _NO_FOLDER, position, file.path


def _first_match(index: NameIndex, names: list[str], where: str, group: str = "") -> int | None:
    """A name may end in `_mask`, or in the name of its `group`."""
    for name in filter(None, dict.fromkeys(names)):
        before, region = cut_off_region(name)
        bare = re.sub(rf"_(mask|{re.escape(group)})$", "", name, flags=re.IGNORECASE)
        for each in dict.fromkeys([name, bare, before if region == group else name]):
            if (position := index.find(each, where)) is not None:
                return position
    return None


def _may_be_suspect(group: str, survey: Survey) -> bool:
    """Not a union of lesions, a name that the audit uses itself, or the field of view."""
    if group == _NO_FOLDER or "lesion" in plain(group) or plain(group) in _TAKEN:
        return False
    return survey.is_one_small_region


def _two_masks(first: str, second: str) -> InputError:
    return InputError(f"{first} and {second} are masks of one region of one photograph. Remove one.")
