"""Let the readers, which walk folders, read a dataset in S3."""

import os
from pathlib import Path

from platformdirs import user_cache_path
from pyarrow.fs import FileInfo, FileSelector, FileType

from fundus_audit.datasets.sheets import LARGEST_FILE, TABLE_SUFFIXES
from fundus_models.errors import InputError
from fundus_models.storage import s3, s3_key

_TABLES = {*TABLE_SUFFIXES, ".txt", ".xml"}


def listed(path: Path) -> Path:
    """`path` made absolute or, if it is in S3, a local stand-in with the same names, sizes and times.

    Only tables are downloaded. The other files are hollow, and `local_file` opens the objects in their place,
    on any machine.
    """
    if not (key := s3_key(path)):
        return path.expanduser().resolve()
    root = user_cache_path("fundus-audit") / "s3:"
    try:
        top = s3().get_file_info(key)
        objects = (
            [top] if top.type == FileType.File else s3().get_file_info(FileSelector(key, recursive=True))
        )
        # Another job may be reading the stand-in, so only what has changed is touched.
        wanted = {root / each.path for each in objects}
        for stale in (file for file in (root / key).rglob("*") if file.is_file() and file not in wanted):
            stale.unlink()
        for each in objects:
            if each.is_file and ".." not in Path(each.path).parts:
                _stand_in(each, root / each.path)
    except OSError as error:
        raise InputError(
            f"Cannot read s3://{key}: {error}. Check the path and your AWS credentials."
        ) from error
    return root / key


def _stand_in(info: FileInfo, path: Path) -> None:
    if (
        path.exists()
        and (path.stat().st_size, path.stat().st_mtime_ns) == (info.size, info.mtime_ns)
        and path.suffix.lower() not in _TABLES
    ):
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        if path.suffix.lower() in _TABLES and info.size <= LARGEST_FILE:
            file.write(s3().open_input_file(info.path).read())
        else:
            file.truncate(info.size)
    os.utime(path, ns=(info.mtime_ns, info.mtime_ns))
