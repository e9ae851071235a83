import tempfile
from pathlib import Path

from pydantic import NonNegativeInt

from fundus_audit.commands.flags import DataFlags
from fundus_audit.datasets.selection import DataSettings
from fundus_models.errors import InputError


def check_data(
    *, out: Path = Path("runs/check-data"), tiles: NonNegativeInt = 96, data: DataFlags = DataSettings()
) -> None:
    """Report a dataset's counts, mismatches, unusable files and duplicates, and draw its crops and masks.

    Parameters
    ----------
    out
        The folder for findings.csv and the contact sheets.
    tiles
        How many photographs the contact sheets show.
    """
    from fundus_audit.datasets.reading import read_dataset

    dataset = read_dataset(data)
    try:
        out.mkdir(0o700, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=out).close()
    except OSError as error:
        raise InputError(f"Cannot write to {out}: {error.strerror}. Choose another --out.") from error
    from fundus_audit.check_data import check_dataset, count_tables

    seen = check_dataset(dataset, out, tiles)
    usable = sum(inspection.reason is None for inspection in seen)
    print(f"{usable:,} of {len(seen):,} photographs are usable.", *count_tables(seen), sep="\n\n", end="\n\n")
    all_clear = ["Nothing is amiss."] if dataset.notes == dataset.readings else []
    print(*(f"- {note}" for note in [*dataset.notes, *all_clear]), sep="\n")
    print(f"\nFull lists: {out / 'findings.csv'}")
    if tiles:
        print(f"Look over the crops and masks: {out / 'contact-sheet-1.png'}")
    if not usable:
        raise InputError("No photograph is usable.")
