"""Who may see a run's photographs and their ids."""

import sys
from pathlib import Path
from typing import Literal

from fundus_models.settings import Settings

Readers = Literal["owner", "group", "everyone"]
_MODES = {"owner": 0o700, "group": 0o750, "everyone": 0o755}


class Privacy(Settings):
    log_photographs: bool = False
    """Send the files that hold photographs or their ids to a tracking server too."""
    readable_by: Readers = "owner"
    """Who on this machine may open a new run's folder."""


def restrict(folder: Path, readers: Readers = "owner") -> None:
    """Closing the folder closes all that is in it, whichever process or node writes there."""
    try:
        folder.chmod(folder.stat().st_mode & ~0o777 | _MODES[readers])
    except OSError as error:  # Some network and removable disks have no permissions.
        print(f"Cannot set who may read {folder}: {error.strerror}. Check that yourself.", file=sys.stderr)
