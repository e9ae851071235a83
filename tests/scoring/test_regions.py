import shutil

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from fundus_audit.audit.analyses.clinical import supported_grade
from fundus_audit.datasets.generated import generate_eye
from fundus_audit.datasets.reading import read_dataset
from fundus_audit.datasets.selection import DataSettings
from fundus_audit.evaluate.overlaps import compare_masks
from fundus_audit.measures.coverage import Region, gather_regions
from fundus_audit.measures.displacement import matched_control
from fundus_audit.measures.dust import find_dust
from fundus_audit.measures.vessels import find_vessels
from fundus_models.imaging.geometry import Circle, Geometry
from fundus_models.imaging.inpainting import filled
from fundus_models.imaging.photograph import Photograph, load_photograph
from fundus_models.imaging.quality import gradability
from fundus_models.pixel_counts import PixelCounts

FRAME = Geometry.square((128, 128), Circle(64, 64, 64), 128)


def records(folder, **settings):
    return read_dataset(DataSettings(data=folder, **settings)).records


def dots(counts):
    """That many separate dots in each quadrant."""
    plane = np.zeros((128, 128), np.float32)
    for quadrant, count in enumerate(counts):
        plane[20 + 60 * (quadrant // 2), 64 * (quadrant % 2) + 2 * np.arange(count) + 4] = 1
    return plane


@pytest.mark.parametrize(
    ("marked", "grade"),
    [
        ({}, 0),
        ({"MA": [3]}, 1),
        ({"MA": [3], "EX": [1]}, 2),
        ({"HE": [28, 28, 28, 20]}, 2),
        ({"HE": [21, 21, 21, 21]}, 3),
        ({"IRMA": [1]}, 3),
        ({"NV": [1]}, 4),
    ],
)
def test_the_grade_that_masks_support(marked, grade):
    planes = dict.fromkeys(("MA", "HE", "EX", "SE"), dots([])) | {r: dots(c) for r, c in marked.items()}
    assert supported_grade(planes) == grade
    del planes["SE"]
    assert supported_grade(planes) is None


def test_expert_and_predicted_masks_are_never_pooled():
    regions = gather_regions(FRAME, {"MA": dots([2])}, {"MA": dots([5]), "HE": dots([0, 3])}, {"MA", "OD"})
    assert (regions[Region("lesions", "expert")].sum(), regions[Region("lesions", "predicted")].sum()) == (
        2,
        8,
    )
    assert regions[Region("OD", "expert")] is None


def test_planted_dust_is_found_and_a_clean_camera_has_none(tmp_path):
    speck = cv2.GaussianBlur(cv2.circle(np.zeros((512, 512)), (150, 380), 4, 0.12, -1), (0, 0), 1.5)[
        ..., None
    ]
    for name in ("clean", "dusty", "copies"):
        (tmp_path / name).mkdir()
    for number in range(24):
        pixels = generate_eye(np.random.default_rng(number), number % 5, 512, number % 2 == 0).pixels
        Image.fromarray(pixels).save(tmp_path / "clean" / f"{number}.jpg", quality=92)
        Image.fromarray((pixels * (1 - speck)).astype(np.uint8)).save(
            tmp_path / "dusty" / f"{number}.jpg", quality=92
        )
        shutil.copy(tmp_path / "clean" / "0.jpg", tmp_path / "copies" / f"{number}.jpg")
    (clean,), (dusty,) = (find_dust(records(tmp_path / name)) for name in ("clean", "dusty"))
    assert clean.spots == []
    assert [spot[:2] for spot in dusty.spots] == [pytest.approx((150.5, 380.5), abs=1.5)]
    assert find_dust(records(tmp_path / "copies")) == []


@pytest.mark.parametrize(("dataset", "split"), [("idrid-grading", "test"), ("idrid-segmentation", None)])
def test_idrids_known_dust_spot_even_where_it_comes_and_goes(real_data, dataset, split):
    (camera,) = find_dust(records(real_data / "idrid", dataset=dataset, split=split))
    assert min(np.hypot(x - 1712, y - 2728) for x, y, _ in camera.spots) < 12
    assert camera.mask.mean() < 0.02


def test_the_vessel_filter_takes_lines_and_leaves_blobs():
    vessel, blob = np.zeros((2, 512, 512), np.uint8)
    cv2.ellipse(vessel, (256, 256), (170, 120), 0, 20, 300, 1, 4)
    cv2.circle(blob, (256, 256), 7, 1, -1)
    shade = cv2.GaussianBlur(1 - 0.25 * (vessel + blob), (0, 0), 1)
    pixels = (shade[..., None] * (190, 100, 50)).astype(np.uint8)
    found = find_vessels(Photograph(pixels, (512, 512), Circle(256, 256, 256))).values
    assert 2 * (found & (vessel > 0)).sum() / (found.sum() + vessel.sum()) > 0.75
    assert not found[blob > 0].any()


def test_blur_and_shadow_lower_the_quality(eyes):
    sharp = load_photograph(str(eyes / "p02_left.jpg"))
    half_lit = sharp.pixels * (np.arange(256) > 128)[:, None].astype(np.uint8)
    for spoiled in (cv2.GaussianBlur(sharp.pixels, (0, 0), 3), half_lit, sharp.pixels // 12):
        assert gradability(Photograph(spoiled, sharp.source_size, sharp.circle)) < 0.8 * gradability(sharp)


def test_inpainting_removes_a_mark_without_drawing_on_the_surround():
    retina = FRAME.retina()
    clean = (retina[..., None] * (180, 90, 40)).astype(np.uint8)
    hole = retina & ~FRAME.retina(0.2)
    marked = np.where(hole[..., None], np.uint8(255), clean)
    assert np.abs(filled(marked, retina & ~hole).astype(int) - clean)[retina].max() <= 1


@given(st.integers(0, 1000), st.sampled_from(["disc", "rim", "dots"]))
def test_a_control_has_its_regions_area_and_lies_elsewhere(seed, shape):
    retina, (y, x) = FRAME.retina(), np.mgrid[:128, :128]
    hole = (
        retina
        & {
            "disc": np.hypot(x - 30, y - 64) < 11,
            "rim": ~FRAME.retina(0.1),
            "dots": (x % 17 < 2) & (y % 13 < 2),
        }[shape]
    )
    control = matched_control(hole, retina & ~hole, np.random.default_rng(seed))
    assert control.sum() == hole.sum()
    assert not (control & (hole | ~retina)).any()


@given(st.integers(0, 1000))
def test_pixel_average_precision_is_exact(seed):
    from sklearn.metrics import average_precision_score

    random = np.random.default_rng(seed)
    truth = random.random((2, 20, 20)) < 0.2
    probability = ((random.random(truth.shape) + truth / 2) / 1.5).astype(np.float16)
    counts = PixelCounts.of(probability[0], truth[0]) + PixelCounts.of(probability[1], truth[1])
    assert counts.average_precision() == pytest.approx(
        average_precision_score(truth.ravel(), probability.ravel().astype(float))
    )


def test_lesion_level_counts_worked_by_hand():
    reference = {"MA": dots([3]) > 0, "HE": dots([0, 2]) > 0}
    (row,) = compare_masks({"MA": dots([2, 1, 4]) > 0}, reference)
    counts = [
        row[name] for name in ("reference_lesions", "found_lesions", "predicted_lesions", "true_lesions")
    ]
    assert counts == [3, 2, 7, 2]
    assert row["confused_with"] == {"HE": 1, "background": 4}
