"""The built-in sample: generated photographs with labels and exact masks, as a plain folder."""

import contextlib
import hashlib
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from platformdirs import user_cache_path

from fundus_audit.datasets import generated
from fundus_models.errors import InputError

# The grades of one patient's two eyes, in turn. Both default splits get every grade.
_PATIENTS = ((0, 0), (2, 3), (0, 1), (4, 3), (1, 2))


def write_sample(folder: Path, count: int = 20, seed: int = 0, size: int = 1024) -> Path:
    """Write `<patient>_<eye>.jpg`, `labels.csv` and `masks/`. The last 30% of patients are the test split."""
    folder.mkdir(parents=True, exist_ok=True)
    rows = ["image,grade,patient,eye,split"]
    for number in range(count):
        patient, side = divmod(number, 2)
        eye, grade = ("left", "right")[side], _PATIENTS[patient % len(_PATIENTS)][side]
        split = "train" if patient < max(1, round(0.35 * count)) else "test"
        name = f"p{patient + 1:02}_{eye}"
        made = generated.generate_eye(np.random.default_rng([seed, number]), grade, size, eye == "left")
        Image.fromarray(made.pixels).save(folder / f"{name}.jpg", quality=95)
        for region, mask in made.masks.items():
            (folder / "masks" / region).mkdir(parents=True, exist_ok=True)
            Image.fromarray(mask).save(folder / "masks" / region / f"{name}.png", compress_level=1)
        rows.append(f"{name},{grade},p{patient + 1:02},{eye},{split}")
    (folder / "labels.csv").write_text("\n".join(rows) + "\n")
    return folder


def cached_sample() -> Path:
    """The default sample's folder in the user's cache, written on first use."""
    recipe = b"".join(Path(source).read_bytes() for source in (__file__, generated.__file__))
    folder = user_cache_path("fundus-audit") / f"sample-{hashlib.sha256(recipe).hexdigest()[:8]}"
    if not folder.is_dir():
        try:
            folder.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
                written = write_sample(Path(scratch, "sample"))
                with contextlib.suppress(OSError):  # Another process finished the same sample first.
                    written.rename(folder)
        except OSError as error:
            raise InputError(
                f"Cannot write the sample to {folder}: {error.strerror}. Set XDG_CACHE_HOME elsewhere."
            ) from error
    return folder
