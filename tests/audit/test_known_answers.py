"""Audit models whose behaviour is known by construction."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from matplotlib.colors import to_rgb
from PIL import Image
from torch import nn

from fundus_audit import Audit
from fundus_audit.cli import main
from fundus_audit.pages.overlay import HEAT_COLOURS, heat_overlay
from fundus_models.errors import InputError

RAW = {"size": 128, "mean": (0, 0, 0), "std": (1, 1, 1), "score_size": 128, "segmenter": None, "ig_steps": 4}


class Counter(nn.Module):
    """Its output is the area in which `colours @ pixel` passes `level`."""

    def __init__(self, colours, level):
        super().__init__()
        self.detect, self.rectify = nn.Conv2d(3, 1, 1), nn.ReLU()
        self.detect.weight.data, self.detect.bias.data = (
            torch.tensor(colours).view(1, 3, 1, 1),
            torch.tensor([-level]),
        )

    def forward(self, inputs):
        return 100 * self.rectify(self.detect(inputs)).mean((2, 3))


@pytest.fixture(scope="module")
def marked(eyes, tmp_path_factory):
    """The sample with its lesions painted green, and in diseased eyes its disc painted blue."""
    folder = shutil.copytree(eyes, tmp_path_factory.mktemp("marked") / "<b>eyes")
    for name, grade in pd.read_csv(folder / "labels.csv")[["image", "grade"]].to_numpy():
        pixels = np.array(Image.open(folder / f"{name}.jpg"))
        for region in ("MA", "HE", "EX", "SE", *["OD"] * (grade > 0)):
            pixels[np.asarray(Image.open(folder / "masks" / region / f"{name}.png"))] = (
                (0, 0, 255) if region == "OD" else (0, 255, 0)
            )
        Image.fromarray(pixels).save(folder / f"{name}.jpg", quality=98, subsampling=0)
    (folder / "<img src=x onerror=alert(1)>.jpg").write_bytes(b"not a photograph")
    return folder


@pytest.fixture(scope="module")
def honest(marked):
    return Audit(Counter([-1.0, 1, -1], 0.05), name="$honest$ <i>", **RAW).run(marked, marked.parent / "run")


def test_a_lesion_counter_is_cleared(honest):
    lift = honest.lift.set_index(["method", "region"])
    assert lift.verdict["gradcam", "lesions"] == lift.verdict["ig", "lesions"] == "above chance"
    assert lift.verdict["gradcam", "OD"] == "below chance"
    assert list(honest.summary["verdicts"].values()) == ["lesions"]
    assert honest.summary["photographs"] == {"ok": 20, "failed": 1, "filtered": 0}


def test_its_maps_beat_every_control_that_knows_nothing(honest):
    verdicts = {row["control"]: row["verdict"] for row in honest.summary["controls"] if row["method"] == "ig"}
    assert verdicts["other_patient"] == verdicts["centre_prior"] == verdicts["edges"] == "above chance"
    assert set(honest.table("controls").control) == {
        "other_patient",
        "random_weights",
        "centre_prior",
        "edges",
    }
    assert {row["verdict"] for row in honest.summary["curves"]} == {"above chance"}


def test_a_disc_reader_is_flagged_and_right_for_the_wrong_reason(marked):
    summary = Audit(Counter([-1.0, -1, 1], 0.05), methods="gradcam", **RAW).run(marked).summary
    assert summary["verdicts"] == {"Counter": "shortcut"}
    assert "OD" in summary["shortcuts"]["Counter"]
    assert {row["region"]: row["verdict"] for row in summary["reliance"]} == {
        **dict.fromkeys(("lesions", "MA", "HE", "EX", "SE"), "does not rely"),
        "OD": "relies",
        "rim": "does not rely",
    }
    right = [row for row in summary["clinical"] if row["right"]]
    assert right and all(row["wrong_reason"] == row["right"] for row in right)


def test_a_blank_map_is_counted_and_never_a_hit(eyes):
    result = Audit(Counter([-1.0, -1, -1], 1.0), methods="gradcam", **RAW).run(eyes, limit=6)
    assert "ok" not in set(result.scores.status) and result.scores.hit.isna().all()
    assert "6 Grad-CAM maps of Counter have no positive evidence" in repr(result)


def test_the_report_keeps_names_as_text_and_good_news_blue(honest, marked, browser):
    main(["report", str(marked.parent / "run")])
    page = browser.new_page()
    page.goto((marked.parent / "run" / "report.html").as_uri())
    assert page.locator("h2.good").inner_text().startswith("$honest$ <i> relies on lesions")
    assert "<img src=x onerror=alert(1)>" in page.inner_text("body")
    assert page.evaluate("[...document.images].every(image => !image.complete || image.naturalWidth > 0)")
    off_the_disc = page.locator("tr:has(a[data-sort$='gradcam/OD/expert']) td.good")
    assert float(off_the_disc.first.inner_text().split()[0]) < 1
    with page.expect_download() as download:
        page.get_by_role("link", name="lift.csv").first.click()
    saved = pd.read_csv(download.value.path()).query("measure == 'attribution_share'")
    assert saved.lift.tolist() == pytest.approx(honest.lift.lift.tolist())


def test_kappa_is_undefined_where_one_side_always_hits(honest):
    hits = (
        honest.scores.query("status == 'ok'")
        .groupby(["method", "region"])
        .hit.agg(lambda h: (h >= 0.5).nunique())
    )
    constant = [row for row in honest.summary["comparisons"] if 1 in hits[:, row["region"]].tolist()]
    assert constant and all(row["hit_kappa"]["value"] is None for row in constant)


def test_clicked_points_have_no_size(eyes, tmp_path):
    (tmp_path / "points.csv").write_text("image,x,y,region\np02_left,120,100,MA\np02_right,140,130,HE\n")
    for name in ("p02_left", "p02_right"):
        shutil.copy(eyes / f"{name}.jpg", tmp_path)
    result = Audit(Counter([1.0, 0, 0], 0.05), methods="gradcam", **RAW).run(
        tmp_path, points=tmp_path / "points.csv"
    )
    assert (result.scores.query("region == 'lesions'").status == "ok").sum() == 2
    assert result.table("lesion_sizes").empty


def test_one_hot_pixel_takes_the_legends_top_colour():
    heat = np.zeros((9, 9))
    heat[2, 6] = 1e-5
    overlay = heat_overlay(np.full((9, 9, 3), (200, 0, 0), np.uint8), heat)
    assert overlay[2, 6] == pytest.approx(255 * np.array(to_rgb(HEAT_COLOURS(1.0))), abs=40)
    assert np.ptp(overlay[0, 0]) == 0


def test_arrays_and_files_give_the_same_result_and_figures(marked):
    audit, file = Audit(Counter([-1.0, 1, -1], 0.05), **RAW), marked / "p02_left.jpg"
    from_file, from_array = audit.run(file, masks=marked / "masks"), audit.run([np.array(Image.open(file))])
    assert from_array.heatmap("0", "ig").values.sum() == pytest.approx(
        from_file.heatmap("p02_left", "ig").values.sum(), rel=0.1
    )
    assert [axes.get_title() for axes in from_file.overlay_figure("p02_left").axes][2:] == [
        "Grad-CAM",
        "Integrated Gradients",
    ]
    assert from_file.lift_figure().axes[0].get_title() == "Grad-CAM"
    with pytest.raises(InputError, match="uint8"):
        audit.run([np.zeros((9, 9, 3))])


def test_filtered_photographs_stay_in_the_tables(eyes):
    counter = Counter([1.0, 1, 1], 0.1)
    quality = Audit(counter, methods=(), **RAW).run(eyes).images.quality
    images = Audit(counter, methods=(), min_quality=quality.median(), **RAW).run(eyes).images
    assert (
        images.reason.str.startswith("filtered: quality").fillna(False).tolist()
        == (quality < quality.median()).tolist()
    )


def test_changed_settings_are_refused_by_name(honest, marked):
    with pytest.raises(InputError, match="ig_steps: was 4, now 5"):
        Audit(Counter([-1.0, 1, -1], 0.05), name="$honest$ <i>", **RAW | {"ig_steps": 5}).run(
            marked, marked.parent / "run"
        )


def test_the_starters_run_without_ray_or_mlflow(tmp_path):
    code = """if True:
        import sys
        sys.modules.update(ray=None, mlflow=None)
        from fundus_audit import Audit
        from fundus_models.imaging.photograph import EXAMPLE_PHOTOGRAPH
        result = Audit("starter-bagnet", methods="evidence").run(EXAMPLE_PHOTOGRAPH)
        print(result.scores.set_index("region").attribution_share_chance.to_json())
    """
    areas = json.loads(
        subprocess.run([sys.executable, "-c", code], stdout=subprocess.PIPE, check=True).stdout
    )
    assert 0.01 < areas["OD"] < 0.03 and 0.03 < areas["MC"] < 0.07 and 0.05 < areas["vessels"] < 0.2
    assert (areas["lesions"] or 0) < 0.002  # It is a healthy eye.


def test_mixed_formats_in_one_batch_and_a_resized_training_photograph(real_data, tmp_path):
    original = Image.open(next((real_data / "idrid").rglob("*Grading/*Images/*Training*/IDRiD_301.jpg")))
    for mode, width in {"L": 400, "RGB": 640, "RGBA": 800}.items():
        original.convert(mode).resize((width, round(width * original.height / original.width))).save(
            tmp_path / f"{mode}.png"
        )
    result = Audit("starter-bagnet", None, methods="evidence").run(tmp_path)
    assert result.images.status.tolist() == ["ok"] * 3
    assert "3 of the 3 photographs were used to train or choose starter-bagnet" in repr(result)


def test_a_quality_model_scores_by_its_last_class(eyes, small_model):
    result = Audit(small_model, None, methods=(), quality_model=str(small_model)).run(eyes, limit=3)
    ungradable = np.stack(result.predictions.probabilities)[:, -1]
    assert result.images.quality.tolist() == pytest.approx(1 - ungradable, abs=1e-5)
