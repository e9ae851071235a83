"""Train an honest model and one with a shortcut on generated eyes, and audit both."""

import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
import torch
from PIL import Image

from fundus_audit.api import Audit
from fundus_audit.audit.report.page import write_report
from fundus_audit.audit.summary import Summary
from fundus_audit.datasets.generated import generate_eye
from fundus_audit.datasets.selection import DataSettings
from fundus_audit.engine.folder import RunFolder
from fundus_audit.engine.local import local_device
from fundus_audit.files import write_json
from fundus_audit.train.assembly import assemble_bundle, make_task
from fundus_audit.train.cohort import Candidates
from fundus_audit.train.frames import FrameWriter
from fundus_audit.train.recipe import load_recipe
from fundus_models.errors import InputError
from fundus_models.training.loop import Fit

SIDE = 256
TRAINING_EYES, AUDITED_EYES = 64, 40
EXPECTED = {"honest": "lesions", "shortcut": "shortcut"}
_RECIPE = (
    "per_class=32",
    "validation_per_class=4",
    "schedule.stages.0.epochs=12",
    "schedule.batch_size=8",
    "schedule.validate_every=12",
)


def selftest(seed: int, out: Path) -> Iterator[tuple[str, Summary]]:
    """Yield each model's name and its audit's summary.

    Both are audited on the same eyes, in which lesions and a bright mark on the rim both go with disease. The
    honest model learned where only lesions did, and the other where only the mark did.
    """
    if out.exists() and any(out.iterdir()) and not (out / "selftest.json").exists():
        raise InputError(f"{out} holds files that are not a self-test's. Choose a new or empty --out.")
    write_json(out / "selftest.json", {"seed": seed})
    for earlier in ("photographs", *EXPECTED):
        shutil.rmtree(out / earlier, ignore_errors=True)
    random = np.random.default_rng(seed)
    audited = _write_eyes(out / "photographs", AUDITED_EYES, random, lesions_tell=True, mark_tells=True)
    for name in EXPECTED:
        with tempfile.TemporaryDirectory() as scratch:
            eyes = _write_eyes(
                Path(scratch, "eyes"), TRAINING_EYES, random, name == "honest", name == "shortcut"
            )
            _train(name, seed, eyes, Path(scratch, "frames"), out / name / "model")
        audit = Audit(out / name / "model", None, methods="evidence,gradcam", score_size=SIDE, seed=seed)
        summary = audit.run(audited, out / name / "audit").summary
        write_report(RunFolder(out / name / "audit"))
        yield name, summary


def _write_eyes(
    folder: Path, count: int, random: np.random.Generator, lesions_tell: bool, mark_tells: bool
) -> Path:
    """Half the eyes are labelled diseased. What does not tell the label is as common in both halves."""
    labels = ["image,grade"]
    for number in range(count):
        diseased, coin = number % 2, number // 2 % 2
        grade = int(random.integers(2, 5))
        eye = generate_eye(
            random, grade * (diseased if lesions_tell else coin), SIDE, bool(random.integers(2))
        )
        if diseased if mark_tells else coin:
            angle = random.uniform(0, 360)
            centre, reach = (SIDE // 2,) * 2, (round(0.456 * SIDE),) * 2
            cv2.ellipse(eye.pixels, centre, reach, angle, 0, 50, (190, 215, 255), 3, cv2.LINE_AA)
        for region, mask in eye.masks.items():
            (folder / "masks" / region).mkdir(parents=True, exist_ok=True)
            Image.fromarray(mask).save(folder / "masks" / region / f"{number:03}.png")
        Image.fromarray(eye.pixels).save(folder / f"{number:03}.png", compress_level=1)
        labels.append(f"{number:03},{grade * diseased}")
    (folder / "labels.csv").write_text("\n".join(labels))
    return folder


def _train(name: str, seed: int, eyes: Path, frames: Path, bundle: Path) -> None:
    """The training job's own steps, in this process."""
    recipe = load_recipe("tiny", [f"name={name}", f"seed={seed}", *_RECIPE])
    (network,) = recipe.networks
    cohort = Candidates.gather(network, DataSettings(data=eyes)).settle(
        FrameWriter(frames, network.preprocessing)
    )
    task = make_task(network, cohort)
    torch.manual_seed(seed)
    fit = Fit(task, task.build(pretrained=False), torch.device(local_device()))
    for _ in fit.epochs():
        pass
    assert fit.progress.best
    assemble_bundle(recipe, [fit.progress.best], cohort.fingerprints, None).write(bundle)
