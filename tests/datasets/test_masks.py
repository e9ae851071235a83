import numpy as np
import pytest
from PIL import Image

from fundus_audit.datasets.mask_references import MaskFile
from fundus_models.errors import InputError, UnusablePhotograph
from fundus_models.imaging.geometry import Circle

MARKS = np.zeros((96, 96), bool)
MARKS[40:42, 30:35] = MARKS[95, 95] = True


def painted(value, dtype=np.uint8):
    return Image.fromarray((np.multiply.outer(MARKS, value)).astype(dtype))


def paletted(indices, palette):
    image = Image.fromarray(indices.astype(np.uint8))
    image.putpalette(palette)
    return image


def red_on_opaque_black():
    image = painted((255, 0, 0))
    image.putalpha(255)
    return image


@pytest.mark.parametrize(
    "image",
    [
        *map(painted, (1, 76, 255, (0, 0, 255))),
        painted(65535, np.uint16),
        Image.fromarray(MARKS),
        Image.fromarray((MARKS.cumsum().reshape(96, 96) * MARKS).astype(np.uint8)),
        paletted(MARKS, [0, 0, 0, 255, 0, 0]),
        paletted(~MARKS, [255, 255, 255, 0, 0, 0]),
        red_on_opaque_black(),
    ],
)
@pytest.mark.parametrize("compression", ["png", "raw", "tiff_adobe_deflate", "tiff_lzw"])
def test_every_encoding_gives_the_same_mask(tmp_path, image, compression):
    path = tmp_path / ("m.png" if compression == "png" else "m.tif")
    image.save(path, compression=compression, strip_size=700)
    assert np.array_equal(MaskFile(str(path)).read((96, 96), Circle(48, 48, 46)), MARKS)


@pytest.mark.parametrize(
    ("mask", "reason"),
    [({"value": 0, "background": 255}, "most of the frame"), ({"size": (96, 64)}, "different crop")],
)
def test_implausible_masks_fail_their_photograph(mini, mask, reason):
    mini.photographs("a.jpg")
    mini.mask("masks/MA/a.png", 5, **mask)
    with pytest.raises(UnusablePhotograph, match=reason):
        mini.areas(mini.read()["a"])


def test_a_truncated_mask_fails(mini):
    mini.mask("m.tif", 5)
    mini.path("m.tif").write_bytes(mini.path("m.tif").read_bytes()[:4000])
    with pytest.raises(UnusablePhotograph, match="cannot be read"):
        MaskFile(str(mini.path("m.tif"))).marked()


def test_an_all_empty_set_is_an_error(mini):
    mini.photographs("a.jpg")
    mini.mask("masks/MA/a.png", 0)
    with pytest.raises(InputError, match="Every mask"):
        mini.read()


def test_present_absent_and_not_annotated_are_three_states(mini):
    mini.photographs("a.jpg", "b.jpg", "c.jpg")
    for name, area in {
        "Microaneurysms/a_MA.tif": 5,
        "Microaneurysms/B.png": 0,
        "od/a.png": 9,
        "od/gone.png": 1,
        "all lesions/a.png": 1,
    }.items():
        mini.mask(f"masks/{name}", area)
    assert [mini.areas(record) for record in mini.read().values()] == [{"MA": 5, "OD": 9}, {"MA": 0}, {}]
    for note in ("not annotated for MA", "od/gone", "nor a suspect (1): all lesions"):
        assert note in mini.notes
    assert mini.areas(mini.read(unmarked="absent")["c"]) == {"MA": 0}


def test_any_other_folder_is_a_suspect_unless_it_is_the_field_of_view(mini):
    mini.photographs("a.jpg")
    mini.mask("masks/MA/a.png", 5)
    mini.mask("masks/Eyelash/a.png", 7)
    mini.mask("masks/fov/a.png", 9, value=0, background=255)
    assert mini.areas(mini.read()["a"]) == {"MA": 5, "Eyelash": 7}
    assert "suspected shortcuts" in mini.notes and "nor a suspect (1): fov" in mini.notes


def test_masks_of_namesakes_go_by_id_on_any_layout(mini):
    mini.photographs("train/1_left.jpeg", "test/1_left.jpeg")
    mini.mask("mine/HE/eyepacs/train/1_left.png", 3)
    mini.mask("mine/HE/eyepacs/test/1_left.png", 4)
    records = mini.read("eyepacs", masks=mini.root / "mine")
    assert [mini.areas(record) for record in records.values()] == [{"HE": 3}, {"HE": 4}]


def test_points_become_discs(mini):
    mini.photographs("a.jpg", "b.jpg")
    points = mini.text("points.csv", "image_id;x;y;region\na;30,5;60,5;MC\na;50;20;ma\nb;;;MA")
    a, b = mini.read(points=points).values()
    macula = a.masks["MC"].read((96, 96), Circle(48, 48, 46))
    assert np.argwhere(macula).mean(axis=0) + 0.5 == pytest.approx((60.5, 30.5), abs=0.1)
    assert macula.sum() == pytest.approx(np.pi * (0.23 * 46) ** 2, rel=0.03)
    assert a.masks["MA"].read((96, 96), Circle(48, 48, 46))[20, 50]
    assert mini.areas(b) == {"MA": 0}


@pytest.mark.parametrize("rows", ["a,40,40,MA\na,40,120,MA", "a,4,5,MA", "a,0.4,0.5,MA"])
def test_points_swapped_or_at_another_scale_are_caught(mini, rows):
    mini.photographs("a.jpg")
    with pytest.raises(InputError, match=r"another scale|photograph's pixels"):
        mini.areas(mini.read(points=mini.text("points.csv", f"image,x,y,region\n{rows}"))["a"])
