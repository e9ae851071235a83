"""`segment --adapt`."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

from fundus_audit.cli import main
from fundus_audit.datasets.reading import read_dataset
from fundus_audit.datasets.record import ImageRecord
from fundus_audit.datasets.sample import write_sample
from fundus_audit.datasets.selection import DataSettings
from fundus_audit.train.adaptation.patients import divide
from fundus_audit.train.adaptation.teaching import Teacher
from fundus_audit.train.frames import FrameWriter
from fundus_models.bundle import ModelBundle
from fundus_models.errors import InputError
from fundus_models.segmenter import Segmenter
from fundus_models.specs import SegmenterPart, SegmenterSpec

PART = SegmenterPart(
    network={"encoder": "mobilenetv3_small_050", "decoder": "light", "channels": [8] * 5},
    preprocessing={"size": 96},
    regions=["MA", "HE", "artefacts"],
)


def cohort(grades, split=None):
    return [
        ImageRecord(f"{split}{n}_{eye}", "", f"{split}{n}", grade=grade, split=split)
        for n, grade in enumerate(grades)
        for eye in "lr"
    ]


def test_no_patient_is_in_two_groups_and_a_test_split_is_left_alone():
    groups = divide(cohort([0] * 30 + [2] * 6 + [None]) + cohort([0, 3], "test"))
    assert [len(group) for group in groups] == [36, 12, 24]
    assert sum(len({record.patient for record in group}) for group in groups) == 36
    assert all({record.grade for record in group} == {0, 2} for group in groups)
    with pytest.raises(InputError, match="there are 30 and 0"):
        divide(cohort([0] * 30 + [1] * 6) + cohort([3] * 6, "test"))


class MarksOneSquare(nn.Conv2d):
    def forward(self, inputs):
        logits = torch.full((1, 1, 3, 96, 96), -9.0)
        logits[..., 40:44, 50:54] = 9
        return logits


def test_the_grade_and_any_masks_overrule_the_segmenters_marks(eyes, tmp_path):
    teacher = Teacher(MarksOneSquare(1, 1, 1), PART, FrameWriter(tmp_path, PART.preprocessing, PART.regions))
    record = next(r for r in read_dataset(DataSettings(data=eyes)).records if r.grade >= 2)
    for grade, areas in {0: [0, 0, 16], 1: [16, 0, 16], 2: [16, 16, 16]}.items():
        example = teacher(replace(record, grade=grade, masks={})).example
        assert np.count_nonzero(np.load(example.masks_path), axis=(1, 2)).tolist() == areas
        assert np.abs(example.marks["HE"] - (52, 42)).max() < 2  # Patches go to false marks too.
    (expert,) = teacher.writer([(record, False)])
    drawn = np.load(expert.example.masks_path)[:2]
    assert drawn.any() and np.array_equal(np.load(teacher(record).example.masks_path)[:2], drawn)


@pytest.mark.slow
def test_adapting_cleans_healthy_eyes_and_an_audit_names_the_overlap(small_model, tmp_path, capsys):
    eyes = write_sample(tmp_path / "eyes", count=48, size=128)
    shutil.rmtree(eyes / "masks")
    labels = pd.read_csv(eyes / "labels.csv")[["image"]]
    labels.assign(patient=labels.image, grade=[0, 0, 0, 2] * 12).to_csv(eyes / "labels.csv", index=False)
    (eyes / "p01_left.jpg").write_bytes(b"not a photograph")
    torch.manual_seed(0)
    eager = PART.model_copy(update={"thresholds": {"MA": 0.001, "HE": 0.001}})
    Segmenter.untrained(SegmenterSpec(name="eager", parts=[eager])).bundle().write(tmp_path / "eager")
    out, flags = tmp_path / "masks", [f"--data={eyes}", "--workers=1", "--threads=1"]
    command = ["segment", *flags, f"--segmenter={tmp_path}/eager", "--adapt-steps=8"]
    main([*command, "--adapt", f"--out={out}"])

    summary = json.loads((out / "adaptation/summary.json").read_bytes())
    assert summary["before"]["clean"]["value"] == 0 and summary["after"]["clean"]["value"] > 0.5
    uses = pd.read_parquet(out / "adaptation/images.parquet").set_index("image_id")
    assert list(uses.reason.dropna().index) == ["p01_left"] and not (out / "adaptation/frames").exists()
    learned = (uses.reason.isna() & (uses.use != "held out")).sum()
    assert len(ModelBundle.read(out / "adaptation").spec.training_photographs) == learned

    capsys.readouterr()
    main([*command, "--adapt", f"--out={out}"])
    assert "Epoch" not in (said := capsys.readouterr().out) and "Resuming after 47" in said
    audit = [f"--model={small_model}", f"--segmenter={out}", "--methods=gradcam", "--no-checks"]
    main(["explain", *flags, *audit, f"--out={tmp_path}/audit"])
    assert (
        json.loads((tmp_path / "audit/summary.json").read_bytes())["in_training"]["eager-adapted"] >= learned
    )
    assert "were used to train or choose eager-adapted" in capsys.readouterr().out

    main([*command, f"--out={tmp_path}/plain"])
    with pytest.raises(SystemExit):
        main([*command, "--adapt", f"--out={tmp_path}/plain"])
    assert not (tmp_path / "plain/adaptation").exists()
