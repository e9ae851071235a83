"""A squeezed copy of a photograph is measured and edited as the photograph itself is."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from fundus_audit.datasets.mask_references import Points
from fundus_audit.engine.tables import circle_columns, frame_of
from fundus_audit.study.database import dump_geometry, read_geometry
from fundus_models.camera.shot import Shot
from fundus_models.imaging.fingerprint import fingerprint, matches
from fundus_models.imaging.geometry import Circle, Geometry
from fundus_models.imaging.photograph import EditedPhotograph, Photograph, load_photograph

SIZE, CIRCLE = (900, 600), Circle(460, 290, 340)
sizes = st.tuples(st.integers(300, 900), st.integers(300, 900))


@given(sizes, st.sampled_from([0, 0.1]))
def test_the_retina_and_its_rim_keep_their_place_in_the_frame(size, margin):
    squeeze = np.divide(size, SIZE)
    frame, squeezed = Geometry.square(SIZE, CIRCLE, 96), Geometry.square(size, CIRCLE.scaled(squeeze), 96)
    assert np.array_equal(squeezed.retina(margin), frame.retina(margin))
    assert squeezed.from_source((700, 123) * squeeze) == pytest.approx(frame.from_source((700, 123)))
    assert squeezed.pixels_per_radius == pytest.approx((48, 48))


@given(sizes)
def test_a_marked_point_stands_for_the_same_patch_of_retina(size):
    circle = CIRCLE.scaled(np.divide(size, SIZE))
    mask = Points(((size[0] / 2, size[1] / 2),), 0.25).read(size, circle)
    assert Geometry.square(size, circle, 96).coverage(mask).sum() == pytest.approx(np.pi * 12**2, rel=0.02)


@given(sizes)
def test_runs_and_studies_store_the_ellipse(size):
    frame = Geometry.square(size, CIRCLE.scaled(np.divide(size, SIZE)), 96)
    assert frame_of({"width": size[0], "height": size[1]} | circle_columns(frame.circle), 96) == frame
    assert read_geometry(dump_geometry(frame)) == frame


@pytest.mark.parametrize("size", [(280, 400), (400, 300)])
def test_a_squeezed_copy_gives_the_same_frames_and_edits(tmp_path, eye, size):
    Image.fromarray(eye).resize(size).save(tmp_path / "a.bmp")
    squeezed = load_photograph(str(tmp_path / "a.bmp"))
    original = Photograph(eye, (400, 400), Circle(200, 200, 192))
    frame, expected = (each.geometry(128).image(each.pixels) for each in (squeezed, original))
    assert cv2.absdiff(frame, expected).mean() < 1
    assert matches([fingerprint(squeezed)], [fingerprint(original)])

    shot = Shot.of(squeezed)
    assert shot.circle == pytest.approx(original.circle, abs=1.5)
    restored = EditedPhotograph(shot.photograph, squeezed).full_size
    assert restored.circle == pytest.approx(squeezed.circle, rel=0.005)
    assert cv2.absdiff(restored.pixels, squeezed.pixels).mean() < 1
