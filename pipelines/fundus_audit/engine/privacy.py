"""Who may see a run's photographs and their ids."""

import sys
from pathlib import Path
from typing import Literal

from fundus_models.errors import InputError
from fundus_models.settings import Settings

Readers = Literal["owner", "group", "everyone"]
_MODES = {"owner": 0o700, "group": 0o750, "everyone": 0o755}


class Privacy(Settings):
    log_photographs: bool = False
    """Send the files that hold photographs or their ids to a tracking server too."""
    readable_by: Readers = "owner"
    """Who on this machine may open a new run's folder."""


def private_folder(out: Path) -> None:
    """For an --out that is no run's. One that exists may be the user's own, so it stays as it is."""
    try:
        out.mkdir(0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot create {out}: {error.strerror}. Choose another --out.") from error


def restrict(folder: Path, readers: Readers = "owner") -> None:
    """Closing the folder closes all that is in it, whichever process or node writes there."""
    try:
        folder.chmod(folder.stat().st_mode & ~0o777 | _MODES[readers])
    except OSError as error:  # Some network and removable disks have no permissions.
        print(f"Cannot set who may read {folder}: {error.strerror}. Check that yourself.", file=sys.stderr)
