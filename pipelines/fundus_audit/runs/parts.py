"""Save results as they arrive, so that a stopped job loses seconds of work, and join them at the end.

Results arrive in the photographs' order, so the parts always hold the first n photographs exactly once.
"""

import shutil
import time
from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from fundus_audit.runs.files import written_whole
from fundus_audit.runs.tables import SCHEMAS, Tables

_MOST_BUFFERED = 64 * 2**20  # bytes
# Rows of these are large and are read a few at a time.
_ROW_GROUPS = {"heatmaps": 256, "masks": 256, "previews": 32}


class Parts:
    def __init__(self, run: Path) -> None:
        self.run, self.folder = run, run / "parts"
        self._waiting: list[Tables] = []
        self._bytes = 0
        self._began = self._saved = time.monotonic()

    @property
    def joined(self) -> bool:
        return (self.run / "images.parquet").exists()

    def count(self) -> int:
        """How many photographs are saved."""
        return sum(pq.read_metadata(part / "images.parquet").num_rows for part in self._complete())

    def add(self, tables: Tables) -> None:
        self._waiting.append(tables)
        self._bytes += sum(table.nbytes for table in tables.values())
        now = time.monotonic()
        # Saving less often as the job goes on keeps the number of files modest, and risks 3% of the work.
        if now - self._saved > max(1, 0.03 * (now - self._began)) or self._bytes > _MOST_BUFFERED:
            self.save()

    def save(self) -> None:
        """A part counts only once its folder has been renamed into place."""
        if not self._waiting:
            return
        partial = self.folder / ".partial"
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir(parents=True)
        for name in {name for tables in self._waiting for name in tables}:
            joined = pa.concat_tables(tables[name] for tables in self._waiting if name in tables)
            pq.write_table(joined, partial / f"{name}.parquet")
        partial.rename(self.folder / f"{len(self._complete()):06d}")
        self._waiting, self._bytes, self._saved = [], 0, time.monotonic()

    def join(self, names: Sequence[str]) -> None:
        """Write each table whole, a part at a time. `images` goes last, and marks the run as complete."""
        self.save()
        for name in [*names, "images"]:
            with (
                written_whole(self.run / f"{name}.parquet") as path,
                pq.ParquetWriter(path, SCHEMAS[name], compression="zstd") as writer,
            ):
                for file in sorted(self.folder.glob(f"[0-9]*/{name}.parquet")):
                    writer.write_table(pq.read_table(file, schema=SCHEMAS[name]), _ROW_GROUPS.get(name))
        shutil.rmtree(self.folder)

    def _complete(self) -> list[Path]:
        return sorted(self.folder.glob("[0-9]*"))
