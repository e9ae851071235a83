"""Save photographs' results as they arrive, know which are done, and join them into a run's tables.

Results are saved in parts, each a folder that is renamed into place. An index table has a row for each
photograph in a part, or in the joined tables. The newest place that lists a photograph holds its rows, so a
job can stop at any moment, and a photograph can be done again.
"""

import shutil
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from fundus_audit.engine.assignment import Assignment
from fundus_audit.engine.quality import FILTERED
from fundus_audit.engine.tables import IMAGES, TEXT, Table
from fundus_audit.files import written_whole
from fundus_models.errors import InputError
from fundus_models.storage import as_typed

_MOST_BYTES, _MOST_PHOTOGRAPHS = 64 * 2**20, 2000  # waiting to be saved
_IN_ORDER = ("images", "predictions")  # Small enough to sort. Other tables stay in the order of arrival.


class Ledger:
    """For a cohort's `assignments`. `index` has the columns of images.parquet."""

    def __init__(
        self, run: Path, assignments: Sequence[Assignment], tables: Sequence[Table], index: Table = IMAGES
    ) -> None:
        self.run, self.tables, self.index = run, tables, index
        self.folder = run / ("parts" if index is IMAGES else f"parts-{index.name}")
        self.assignments = {each.record.image_id: each for each in assignments}
        self._places: dict[str, Path] = {}
        self._done: set[str] = set()
        self._lost: dict[str, str] = {}
        for place in self._sources():
            self._read_index(place)
        self._unsaved: dict[str, list[pa.Table]] = defaultdict(list)
        self._unsaved_index: list[dict[str, Any]] = []
        self._bytes = 0
        self._began = self._saved = time.monotonic()

    def waiting(self, among: Sequence[Assignment] | None = None) -> list[Assignment]:
        """Those that are new, changed, new to the sample, or that failed in an earlier run of the job."""
        assignments = self.assignments.values() if among is None else among
        return [each for each in assignments if each.record.image_id not in self._done]

    def refuse_losses(self) -> None:
        """Other photographs in the same --out must not replace the results that are there."""
        if self._lost:
            raise InputError(
                f"{self.run} holds results for {len(self._lost):,} photographs that are no longer in the "
                f"run, such as {min(self._lost.values())}. Restore them, or choose another --out."
            )

    def add(self, assignment: Assignment, facts: Mapping[str, Any], tables: Mapping[str, pa.Table]) -> None:
        """`facts` holds the index's columns that the assignment does not, such as `status`."""
        record = assignment.record
        labelled = {name: getattr(record, name) for name in ("image_id", "patient", "eye", "split", "grade")}
        asked = {name: getattr(assignment, name) for name in ("stamp", "kept", "sampled")}
        self._unsaved_index.append(
            {"path": as_typed(record.path), "labels": dict(record.labels), **labelled, **asked, **facts}
        )
        for file, table in tables.items():
            self._unsaved[file].append(table)
            self._bytes += table.get_total_buffer_size()
        now = time.monotonic()
        # Saving less often as the job goes on keeps the number of files modest, and risks 3% of the work.
        overdue = now - self._saved > max(1, 0.03 * (now - self._began))
        if overdue or self._bytes > _MOST_BYTES or len(self._unsaved_index) >= _MOST_PHOTOGRAPHS:
            self.save()

    def save(self) -> None:
        if not self._unsaved_index:
            return
        partial, parts = self.folder / ".partial", self._parts()
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir(parents=True)
        for file, tables in self._unsaved.items():
            pq.write_table(pa.concat_tables(tables), partial / file)
        pq.write_table(self.index.of(self._unsaved_index), partial / self.index.file)
        place = partial.rename(self.folder / f"{int(parts[-1].name) + 1 if parts else 0:06d}")
        for row in self._unsaved_index:
            self._places[row["image_id"]] = place
            self._done.add(row["image_id"])
        self._unsaved.clear()
        self._bytes, self._unsaved_index, self._saved = 0, [], time.monotonic()

    def read(self, table: Table) -> pa.Table:
        """What has been saved so far."""
        return pa.Table.from_batches(self._batches(table), table.schema)

    @property
    def joined(self) -> bool:
        """Whether the run's tables hold exactly this cohort's latest results."""
        return self._sources() == [self.run] and self._places.keys() == self.assignments.keys()

    def join(self) -> None:
        """The index goes last, so that the parts still count if this is cut short."""
        for table in [*self.tables, self.index]:
            with (
                written_whole(self.run / table.file) as path,
                pq.ParquetWriter(path, table.schema, compression="zstd") as writer,
            ):
                if table.name in _IN_ORDER:
                    rows = self.read(table)
                    order = pc.index_in(rows["image_id"], pa.array(list(self.assignments), TEXT))
                    writer.write_table(rows.take(pc.sort_indices(order)), table.row_group)
                else:
                    for batch in self._batches(table):
                        writer.write_batch(batch)
        if self.folder.exists():  # Renamed first, because a half-deleted part would pass for a whole one.
            shutil.rmtree(self.run / ".joined", ignore_errors=True)
            shutil.rmtree(self.folder.rename(self.run / ".joined"))
        self._places = dict.fromkeys(self.assignments, self.run)

    def _parts(self) -> list[Path]:
        return sorted(part.parent for part in self.folder.glob(f"[0-9]*/{self.index.file}"))

    def _sources(self) -> list[Path]:
        """Oldest first."""
        return [self.run, *self._parts()] if (self.run / self.index.file).exists() else self._parts()

    def _read_index(self, place: Path) -> None:
        columns = ["image_id", "path", "reason", "stamp", "sampled"]
        for batch in pq.ParquetFile(place / self.index.file).iter_batches(columns=columns):
            for row in batch.to_pylist():
                image_id, wanted = row["image_id"], self.assignments.get(row["image_id"])
                self._places[image_id] = place
                self._done.discard(image_id)
                if not row["reason"] and (wanted is None or as_typed(wanted.record.path) != row["path"]):
                    self._lost[image_id] = row["path"]
                elif wanted and _is_enough(row, wanted):
                    self._done.add(image_id)

    def _batches(self, table: Table) -> Iterator[pa.RecordBatch]:
        for place in self._sources():
            if not (place / table.file).exists():
                continue
            for batch in pq.ParquetFile(place / table.file).iter_batches(table.row_group):
                ids = batch["image_id"].unique().to_pylist()
                current = [
                    each for each in ids if self._places.get(each) == place and each in self.assignments
                ]
                if current:
                    yield batch.filter(pc.is_in(batch["image_id"], pa.array(current))).cast(table.schema)


def _is_enough(row: Mapping[str, Any], wanted: Assignment) -> bool:
    if row["stamp"] != wanted.stamp:
        return False
    if row["reason"]:
        return row["reason"].startswith(FILTERED)
    return row["sampled"] or not wanted.sampled
