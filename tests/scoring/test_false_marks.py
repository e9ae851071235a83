"""What an audit knows of its predicted masks."""

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from sklearn.metrics import roc_auc_score
from torch import nn

from fundus_audit import Audit
from fundus_audit.audit.report.findings import cautions
from fundus_audit.measures.false_marks import mask_quality
from fundus_models.imaging.geometry import Circle, Geometry
from fundus_models.segmentation import RegionOutput
from fundus_models.segmenter import Segmenter
from fundus_models.specs import SegmenterSpec


def test_the_false_share_is_that_which_was_planted():
    random = np.random.default_rng(0)
    grade = random.choice([0, 0, 0, 1, 2, 3], 3000)
    marks = random.poisson(1, len(grade))
    false, true = marks * 1e-4, grade * random.exponential(2e-4, len(grade))
    eyes = pd.DataFrame({"grade": grade, "marks": marks, "area_share": false + true})
    eyes = eyes.assign(image_id=eyes.index, patient=eyes.index // 2)
    found = mask_quality(eyes)
    planted = false[grade > 0].sum() / (false + true)[grade > 0].sum()
    assert found["false_share"]["low"] < planted < found["false_share"]["high"] < planted + 0.04
    assert found["clean"]["value"] == pytest.approx(np.exp(-1), abs=0.03) and found["median_marks"] == 1
    assert found["referable_auc"]["value"] == pytest.approx(roc_auc_score(grade >= 2, false + true))

    all_healthy = mask_quality(eyes[grade == 0])
    assert all_healthy["false_share"]["value"] is all_healthy["referable_auc"]["value"] is None
    assert mask_quality(eyes[grade > 0]) is None and mask_quality(eyes.assign(grade=None)) is None


@pytest.mark.parametrize(
    ("region", "centre", "width", "height", "found"),
    [
        ("OD", 0.5, 0.14, 0.15, True),
        ("OD", 1.0, 0.14, 0.15, True),  # half of it is beyond the edge
        ("OD", 0.5, 0.04, 0.04, False),
        ("OD", 0.3, 0.4, 0.4, False),
        ("OD", 0.5, 0.06, 0.35, False),
        ("MC", 0.0, 0.23, 0.23, True),
        ("MC", 0.0, 0.08, 0.08, False),
        ("SE", 0.5, 0.04, 0.04, True),
    ],
)
def test_an_implausible_disc_or_macula_is_not_found(region, centre, width, height, found):
    geometry = Geometry.square((1000, 1000), Circle(500, 500, 480), 200)
    y, x = (np.mgrid[:200, :200] + 0.5) / 100 - 1
    blob = (((x - centre) / width) ** 2 + (y / height) ** 2 <= 1).astype(np.float16)
    assert RegionOutput(region, 0.5, geometry, slice(None), blob).mask().values.any() == found


class Green(nn.Module):
    def forward(self, inputs):
        return (inputs[:, 1] - inputs[:, 0] - 0.2).relu().mean((1, 2))[:, None] * 100


def blue_marker(folder):
    """A segmenter that calls pure blue a haemorrhage, whatever its untrained network gives."""
    network = {"encoder": "mobilenetv3_small_050", "decoder": "light", "channels": [8] * 5}
    part = {"network": network, "preprocessing": {"size": 128}, "regions": ["MA", "HE", "EX", "SE"]}
    Segmenter.untrained(SegmenterSpec(name="blue", parts=[part])).bundle().write(folder)

    def predict(network, part, frames, tile):
        planes = torch.zeros(len(frames), 4, *frames.shape[1:3], dtype=torch.float16)
        planes[:, 1] = torch.from_numpy((frames[..., 2] > 200) & (frames[..., 0] < 60))
        return planes

    return predict


@pytest.mark.parametrize("marked_healthy_eyes", [2, 5])
def test_an_audit_keeps_the_marks_of_healthy_eyes_out_of_its_lifts(
    marked_healthy_eyes, eyes, tmp_path, monkeypatch
):
    """Diseased eyes have a cyan square, which the model reads. False marks are a quarter as large."""
    grades = [0] * 6 + [2] * 5
    (folder := tmp_path / "eyes").mkdir()
    pd.DataFrame({"image": range(len(grades)), "grade": grades}).to_csv(folder / "labels.csv", index=False)
    for number, grade in enumerate(grades):
        pixels = np.array(Image.open(eyes / "p01_left.jpg"))
        pixels[80:112, 80:112] = (0, 255, 255 if grade else 0)
        if number < marked_healthy_eyes:
            pixels[160:176, 160:176] = (0, 0, 255)
        Image.fromarray(pixels).save(folder / f"{number}.png")
    monkeypatch.setattr("fundus_models.segmenter.predict_tiled", blue_marker(tmp_path / "blue"))
    raw = {"size": 128, "mean": (0, 0, 0), "std": (1, 1, 1), "score_size": 128, "ig_steps": 4}
    audit = Audit(Green(), tmp_path / "blue", methods="ig", checks=False, dust=False, **raw)
    summary = audit.run(folder, tmp_path / "run").summary

    found = summary["false_marks"]
    assert found["clean"]["value"] == pytest.approx(1 - marked_healthy_eyes / 6)
    assert found["false_share"]["value"] == pytest.approx(marked_healthy_eyes / 6 / 4, rel=0.2)
    (lesions,) = (row for row in summary["regions"] if row["region"] == "lesions")
    assert (lesions["statuses"]["ok"], lesions["statuses"]["healthy_eye"]) == (5, marked_healthy_eyes)
    assert lesions["measures"]["attribution_share"]["mean"] > 0.7
    assert [(row["photographs"], row["lift"]["value"]) for row in found["lifts"]] == [
        (marked_healthy_eyes, 0)
    ]
    assert bool(summary["clinical"]) == (marked_healthy_eyes == 2)
    said = " ".join(cautions(summary))
    assert f"{marked_healthy_eyes / 6:.0%} of the 6 eyes" in said
    assert ("clinical scale is not given" in said) == (marked_healthy_eyes == 5)
