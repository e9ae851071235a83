"""Open files that may be in S3, with the credentials and AWS_ENDPOINT_URL of the environment."""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from fundus_models.errors import InputError

# pathlib turns s3://bucket into s3:/bucket, and a stand-in for a listing keeps that at the end of its path.
_S3 = re.compile(r"(?:^|/)s3://?(.+)", re.DOTALL)
_ESCAPED = re.compile(r"\\x([89a-f][0-9a-f])")


def s3_key(path: str | Path) -> str | None:
    """`bucket/key` if the path is in S3."""
    found = _S3.search(str(path))
    return found[1] if found else None


def as_typed(path: str) -> str:
    """The path as the user knows it."""
    return f"s3://{key}" if (key := s3_key(path)) else readable(path)


def readable(name: str) -> str:
    r"""Text that can be stored and shown. In a file name, a byte that is not UTF-8 is written as \xe9."""
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")


@cache
def s3() -> Any:
    from pyarrow.fs import S3FileSystem

    # The constructor does not read these itself, and would send a private store's requests to Amazon.
    return S3FileSystem(
        endpoint_override=os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    )


@contextmanager
def local_file(path: str) -> Iterator[str]:
    """The path itself or, for an object in S3, that of a temporary copy."""
    if not (key := s3_key(path)):
        # A path from a table has been made `readable`.
        yield path if Path(path).exists() else _ESCAPED.sub(lambda byte: chr(0xDC00 + int(byte[1], 16)), path)
        return
    with tempfile.NamedTemporaryFile() as copy:
        try:
            copy.write(s3().open_input_file(key).read())
        except FileNotFoundError:
            raise
        except OSError as error:  # An outage is no fault of one photograph's, so it stops the job.
            raise InputError(f"Cannot read s3://{key}: {error}. Run the command again to resume.") from error
        copy.flush()
        yield copy.name
