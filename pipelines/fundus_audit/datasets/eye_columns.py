"""Turn a table with columns for the left and the right eye into one with a row for each eye."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from fundus_audit.datasets.eyes import Eye, cut_at_eye
from fundus_audit.datasets.files import split_suffix
from fundus_audit.datasets.grades import holds_grades
from fundus_audit.datasets.tables import Table, plain

EYE_HEADER = "eye of the row"


def paired_columns(header: Sequence[str]) -> dict[str, dict[Eye, int]]:
    """The places of each pair such as `grade_OD` and `grade_OS`, by what is left of their headers."""
    pairs: dict[str, dict[Eye, int]] = defaultdict(dict)
    titles: dict[str, str] = {}
    for place, title in enumerate(header):
        if cut := cut_at_eye(title):
            rest = f"{cut.before} {cut.after}".strip()
            pairs[titles.setdefault(plain(rest), rest)].setdefault(cut.eye, place)
    return {rest: places for rest, places in pairs.items() if len(places) == 2}


def row_for_each_eye(table: Table) -> tuple[Table, dict[int, list[str]]]:
    """The new table, whose last column is the eye, and the two headers behind each column that was a pair.

    Columns headed only `left` and `right` hold grades if their cells do, and otherwise photographs' names.
    """
    pairs = paired_columns(table.header)
    taken = {place for places in pairs.values() for place in places.values()}
    shared = [place for place in range(len(table.header)) if place not in taken]
    titles = [rest or _bare_title(table, places) for rest, places in pairs.items()]
    eyes: tuple[Eye, Eye] = ("left", "right")
    lines = [
        (line, [*(cells[places[eye]] for places in pairs.values()), *(cells[p] for p in shared), eye])
        for line, cells in table.lines
        for eye in eyes
    ]
    header = [*titles, *(table.header[place] for place in shared), EYE_HEADER]
    behind = {new: [table.header[places[eye]] for eye in eyes] for new, places in enumerate(pairs.values())}
    return replace(table, header=header, lines=lines), behind


def _bare_title(table: Table, places: dict[Eye, int]) -> str:
    cells = [cell for place in places.values() for cell in table.column(place)]
    return "grade" if holds_grades(cells) and not any(split_suffix(cell)[1] for cell in cells) else "image"
