"""Each stretch for which a reader had a case on the screen, with the draft that it left.

The latest viewing of a case holds it. Earlier ones, from other windows, can still report their time.
"""

import json
from typing import Annotated, Any, NamedTuple

from pydantic import Field, JsonValue, NonNegativeInt

from fundus_audit.study.database import Study
from fundus_models.settings import Settings

_OF_CASE = "reader = ?1 AND position = ?2"


class Progress(Settings):
    """What a browser reports. Reports may arrive twice or out of order, so both figures only rise."""

    seconds: Annotated[float, Field(ge=0, allow_inf_nan=False)]
    revision: Annotated[NonNegativeInt, Field(lt=2**53)] = 0
    draft: dict[str, JsonValue] | None = None


class Viewings(NamedTuple):
    study: Study
    reader: str
    position: int

    def report(self, viewing: str, progress: Progress) -> dict[str, Any]:
        """A new viewing takes the case over, and gets the draft so far."""
        key = (self.reader, self.position, viewing)
        opened = self.study.rows(
            f"""INSERT OR IGNORE INTO viewings (reader, position, viewing, draft)
            VALUES (?1, ?2, ?3, (SELECT draft FROM viewings WHERE {_OF_CASE} ORDER BY rowid DESC))
            RETURNING draft""",
            *key,
        )
        self.study.rows(
            f"""UPDATE viewings SET seconds = max(seconds, ?4), seen_at = strftime('%Y-%m-%dT%H:%M:%fZ'),
            draft = iif(?5 > revision, ?6, draft), revision = max(revision, ?5)
            WHERE {_OF_CASE} AND viewing = ?3""",
            *key,
            progress.seconds,
            progress.revision,
            json.dumps(progress.draft),
        )
        latest = self._rows("SELECT viewing FROM viewings WHERE {} ORDER BY rowid DESC")[0]["viewing"]
        draft = json.loads(opened[0]["draft"] or "null") if opened else None
        return {"current": latest == viewing, "draft": draft}

    def seconds_besides(self, viewing: str | None) -> float:
        rows = self._rows("SELECT viewing, seconds FROM viewings WHERE {}")
        return sum(row["seconds"] for row in rows if row["viewing"] != viewing)

    def forget_drafts(self) -> None:
        self._rows("UPDATE viewings SET draft = NULL WHERE {}")

    def _rows(self, statement: str) -> list[Any]:
        return self.study.rows(statement.format(_OF_CASE), self.reader, self.position)
