"""Each edit of a checked photograph, with its pictures and every model's score before and after."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from fundus_audit.audit.shortcuts.names import shortcut_words
from fundus_audit.audit.shortcuts.tables import (
    CAMERA_EDITS,
    EDIT_PICTURES,
    PASTED,
    PASTING,
    REMOVALS,
    REMOVED,
    UNEDITED,
)
from fundus_audit.engine.folder import RunFolder
from fundus_audit.pages.encoding import data_uri

Key = tuple[str, str]
"""A test and its edit."""
_ERASED = ("lesions", REMOVED)
_MOST_CASES = 1000


@dataclass
class CaseEdits:
    results: dict[Key, list[dict[str, Any]]] = field(default_factory=lambda: defaultdict(list))
    """A row for each model. The largest move comes first."""
    jpegs: dict[Key, bytes] = field(default_factory=dict)

    def shown(self, most_pictured: int | None) -> dict[str, Any]:
        """For the page. The first `most_pictured` edits have their pictures."""
        edits = []
        pictures: dict[str, str] = {}
        for place, (key, rows) in enumerate(self.results.items()):
            pair = (_ERASED if rows[0]["lesions"] == "erased" else UNEDITED, key)
            if most_pictured is None or place < most_pictured:
                pictures |= {
                    "/".join(k): data_uri(self.jpegs[k], "image/jpeg") for k in pair if k in self.jpegs
                }
            scores = [[row[name] for name in ("model", "score", "after", "was", "now")] for row in rows]
            edits.append(
                {"title": _title(key, rows[0]), "pair": list(map("/".join, pair)), "scores": sorted(scores)}
            )
        return {"edits": edits, "pictures": pictures}


def edit_results(run: RunFolder) -> pd.DataFrame:
    """The rows of all three tables, from the largest change down. `after` is the edited copy's score."""
    rows = pd.concat(
        [
            run.table(REMOVALS.name).rename(columns={"region": "test"}).assign(edit=REMOVED),
            run.table(CAMERA_EDITS.name),
            run.table(PASTING.name).assign(test=PASTED[0], edit=PASTED[1]),
        ]
    ).dropna(subset="change")
    rows = rows.sort_values("image_id", kind="stable").sort_values(
        "change", key=abs, ascending=False, kind="stable"
    )
    return rows.assign(after=rows.score + rows.change)


def read_edits(run: RunFolder, pictured: Sequence[str]) -> dict[str, CaseEdits]:
    """By image id, with the `pictured` first and in their order."""
    if not run.has(CAMERA_EDITS.name):
        return {}
    rows, models = edit_results(run), run.settings["models"]
    checked = dict.fromkeys(rows.image_id)
    order = list(dict.fromkeys([*(image_id for image_id in pictured if image_id in checked), *checked]))
    cases = {image_id: CaseEdits() for image_id in order[:_MOST_CASES]}
    for row in rows[rows.image_id.isin(cases)].round({"score": 3, "after": 3}).to_dict("records"):
        classes = models[row["model"]]["classes"]
        calls = {"was": classes[int(row["call"])], "now": classes[int(row["edited_call"])]}
        cases[row["image_id"]].results[row["test"], row["edit"]].append(row | calls)
    if run.has(EDIT_PICTURES.name):
        for picture in run.rows_of(EDIT_PICTURES.name, cases.keys() & pictured).itertuples():
            cases[picture.image_id].jpegs[picture.test, picture.edit] = picture.jpeg
    return cases


def _title(key: Key, row: dict[str, Any]) -> str:
    test, edit = key
    if key == PASTED:
        return f"Lesions of {row['donor']} pasted in"
    if edit == REMOVED:
        return f"Without {shortcut_words(test)}"
    words = shortcut_words(test)
    erased = ", with the lesions erased first" if row["lesions"] == "erased" else ""
    return f"{words[0].upper()}{words[1:]}: {edit}{erased}"
