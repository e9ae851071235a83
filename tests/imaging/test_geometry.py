import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fundus_models.imaging.geometry import Box, Circle, Geometry


@st.composite
def geometries(draw):
    width, height = draw(st.integers(60, 300)), draw(st.integers(60, 300))
    x, y, radius = (draw(st.floats(0.4, 0.6)) * length for length in (width, height, min(width, height)))
    size, crop = draw(st.integers(24, 200)), draw(st.sampled_from(["retina", "none"]))
    return Geometry.square((width, height), Circle(x, y, radius), size, crop)


def central_square(geometry, half=6):
    x, y = round(geometry.circle.x), round(geometry.circle.y)
    mask = np.zeros(geometry.source_size[::-1], bool)
    mask[y - half : y + half, x - half : x + half] = True
    return mask, (x, y)


def centroid(plane):
    y, x = np.indices(plane.shape) + 0.5
    return np.array([np.average(x, weights=plane), np.average(y, weights=plane)])


@given(geometries(), st.floats(-50, 400), st.floats(-50, 400))
def test_points_and_boxes_come_back(geometry, x, y):
    assert geometry.to_source(geometry.from_source((x, y))) == pytest.approx((x, y), abs=1e-6)
    box = Box(x, y, x + 5, y + 9)
    assert geometry.box_to_source(geometry.box_from_source(box)) == pytest.approx(box, abs=1e-6)


@given(geometries())
def test_coverage_conserves_area(geometry):
    mask, _ = central_square(geometry, half=1)
    assert geometry.coverage(mask).sum() / geometry.scale.prod() == pytest.approx(4, rel=1e-3)


@given(geometries())
def test_image_mask_map_and_point_land_together(geometry):
    mask, centre = central_square(geometry)
    picture = geometry.image(np.dstack([mask] * 3).astype(np.uint8) * 255)[..., 0]
    for moved in (picture, geometry.coverage(mask), geometry.plane(mask.astype(float))):
        assert centroid(moved) == pytest.approx(geometry.from_source(centre), abs=0.3)


@given(geometries())
def test_a_mask_moves_alike_at_any_resolution(geometry):
    mask, _ = central_square(geometry)
    finer = np.kron(mask, np.ones((3, 2), bool))
    assert np.allclose(geometry.coverage(finer), geometry.coverage(mask), atol=1e-4)


@given(geometries(), st.integers(1, 400))
def test_a_flat_map_stays_flat_on_the_retina(geometry, cells):
    assert np.allclose(geometry.plane(np.full((cells, cells), 3.0))[geometry.retina()], 3, atol=1e-4)


def test_a_clipped_retina_has_the_area_of_its_segments():
    geometry = Geometry.square((1000, 500), Circle(500, 250, 500), 400)
    assert geometry.retina().sum() / 200**2 == pytest.approx(np.pi / 3 + np.sqrt(3) / 2, rel=0.002)
    assert not geometry.image(np.full((500, 1000, 3), 255, np.uint8))[:100].any()


def test_an_absent_mask_covers_nothing():
    assert not Geometry.square((90, 60), Circle(45, 30, 40), 32).coverage(np.zeros((1, 1), bool)).any()
