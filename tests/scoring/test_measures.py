import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter
from skimage.filters import threshold_otsu
from sklearn.metrics import average_precision_score

from fundus_audit.audit.analyses import lesion_sizes
from fundus_audit.measures.coverage import Region
from fundus_audit.measures.displacement import Displacer
from fundus_audit.measures.lesions import Lesions
from fundus_audit.measures.names import MEASURES
from fundus_audit.measures.scorer import Scorer
from fundus_models.imaging.geometry import Box, Circle, Geometry
from fundus_models.imaging.placed import PlacedMap

SQUARE = Geometry.whole((10, 10), Circle(5, 5, 99))  # every pixel is retina
ROUND = Geometry.square((64, 64), Circle(32, 32, 32), 64)
LESIONS = Region("lesions", "expert")


def score(values, mask, geometry=SQUARE, top=0.1, region="lesions", seed=0):
    plane = None if mask is None else mask.astype(np.float32)
    scorer = Scorer(geometry, {LESIONS: plane}, np.random.default_rng(seed))
    rows = scorer.score(scorer.rank(PlacedMap(values.astype(np.float32), geometry.crop), top))
    return next(row for row in rows if row["region"] == region)


def plane(where, value=1, size=10):
    values = np.zeros((size, size))
    values[where] = value
    return values


def test_a_case_worked_by_hand():
    values = plane(np.s_[0, :4], [8, 7, 6, 5]) + plane(np.s_[9, :2], -50)
    row = score(values, plane(np.s_[0, [1, 3]]), top=0.02)
    assert row["attribution_share"] == pytest.approx(12 / 26)
    assert row["attribution_share_chance"] == row["pointing_chance"] == pytest.approx(0.02)
    assert (row["hit"], row["pointing"]) == (1, 0)
    assert row["iou"] == pytest.approx(2 / 4)
    assert row["average_precision"] == pytest.approx((1 / 2 + 2 / 4) / 2)
    assert score(values, plane(np.s_[0, 2:4]), top=0.02)["hit"] == 0


def test_ties_are_shared_where_the_published_rule_takes_them_all():
    row = score(plane(np.s_[0, 0]), plane(np.s_[5, 5]))
    assert row["hit"] == pytest.approx(9 / 99)
    assert row["hit_as_published"] == 1


def test_only_positive_attribution_counts():
    mask = plane(np.s_[2:4, 2:4])
    assert score(2 * mask - 1, mask)["attribution_share"] == pytest.approx(1)


@pytest.mark.parametrize(
    ("values", "mask", "status"),
    [
        (plane(np.s_[:], -1), plane(0), "blank_map"),
        (plane(0, np.nan), plane(0), "blank_map"),
        (plane(0), plane(0, 0), "empty_mask"),
        (plane(0), None, "not_annotated"),
    ],
)
def test_undefined_is_never_a_hit(values, mask, status):
    assert score(values, mask) == {"region": "lesions", "mask_source": "expert", "status": status}


def test_attribution_outside_the_retina_is_its_own_share():
    values = plane(np.s_[0, 0], 3, 64) + plane(np.s_[32, 32], 1, 64)
    mask = plane(np.s_[32, 32], 1, 64)
    assert score(values, mask, ROUND)["attribution_share"] == pytest.approx(1)
    outside = score(values, mask, ROUND, region="outside")
    assert outside["attribution_share"] == pytest.approx(0.75)
    assert outside["attribution_share_chance"] == pytest.approx(1 - np.pi / 4, abs=0.01)


@given(st.integers(0, 10**6), st.sampled_from([4, 30, 10**6]), st.floats(1e-6, 1e6))
def test_measures_agree_with_other_libraries_at_any_scale(seed, levels, scale):
    random = np.random.default_rng(seed)
    values = (random.random((64, 64)) ** 3 * levels).round() / levels
    mask, retina = gaussian_filter(random.normal(size=(64, 64)), 2) > 0.1, ROUND.retina()
    row = score(values * scale, mask, ROUND)
    inside, truth = values[retina], mask[retina]
    assert row["attribution_share"] == pytest.approx(inside[truth].sum() / inside.sum(), rel=1e-4)
    assert row["average_precision"] == pytest.approx(average_precision_score(truth, inside), rel=1e-4)
    assert row["pointing"] == pytest.approx(truth[inside == inside.max()].mean())
    if levels > 1000:
        above = inside > threshold_otsu(inside)
        assert row["iou"] == pytest.approx((above & truth).sum() / (above | truth).sum(), abs=0.004)
    assert all(0 <= row[name + suffix] <= 1 + 1e-6 for name in MEASURES for suffix in ("", "_chance"))


def test_random_maps_get_a_lift_of_one_on_every_measure():
    random, rows = np.random.default_rng(0), []
    for seed in range(400):
        mask = plane(np.s_[20:26, 30:36], 1, 64) + plane(np.s_[44:47, 20:23], 1, 64)
        values = np.exp(6 * gaussian_filter(random.normal(size=(64, 64)), 2, mode="wrap"))
        rows.append(score(values, mask, ROUND, seed=seed))
    for name in set(MEASURES) - {"pointing"}:
        lift = np.mean([row[name] for row in rows]) / np.mean([row[f"{name}_chance"] for row in rows])
        assert lift == pytest.approx(1, abs=0.13), name


def test_a_displaced_pixel_lands_anywhere_alike():
    retina = Geometry.square((12, 12), Circle(6, 6, 6), 12).retina()
    landings = [Displacer(retina, np.random.default_rng(seed))(np.array([0])) for seed in range(1500)]
    counts = np.bincount(np.ravel(landings), minlength=retina.sum())
    assert counts.min() > 0.8 * counts.mean() and counts.max() < 1.2 * counts.mean()


def test_lesions_are_counted_and_sized():
    geometry = Geometry.square((512, 512), Circle(256, 256, 256), 512)  # 25 micrometres a pixel
    small, large = plane(np.s_[200:203, 200:203], 1, 512), plane(np.s_[300:340, 300:340], 1, 512)
    scorer = Scorer(geometry, {LESIONS: (small + large).astype(np.float32)}, np.random.default_rng(0))
    lesions = Lesions(scorer, scorer.footprints[LESIONS])
    ranked = scorer.rank(PlacedMap(large.astype(np.float32), Box(0, 0, 512, 512)), 0.1)
    found = [
        (row["lesion_size"], row["missed"], row["attribution_share"])
        for row in lesion_sizes.rows(lesions, ranked)
    ]
    assert found == [("under 125 µm", 1, 0), ("over 500 µm", 0, pytest.approx(1))]
    assert lesions.inside(np.array([[[190, 190], [223, 223]]])) == 1
