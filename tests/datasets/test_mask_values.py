"""Masks that hold several values, and the ways in which mask files are named."""

import pickle

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from fundus_audit.datasets.mask_references import MaskFile
from fundus_models.errors import InputError, UnusablePhotograph


def blobs(*values, side=6):
    """A square of each value, apart from the others."""
    mask = np.zeros((96, 96), np.uint8)
    for number, value in enumerate(values):
        top, left = (2 + (side + 2) * each for each in divmod(number, 11))
        mask[top : top + side, left : left + side] = value
    return mask


def bordered():
    inside = blobs(0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1)
    return np.where(inside, 1, cv2.dilate(inside, np.ones((3, 3))) * 255).astype(np.uint8)


def paletted(indices):
    image = Image.fromarray(indices)
    image.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0, *[0] * 756, 224, 224, 192])
    return image


def coloured(indices):
    return Image.fromarray(np.array([(0, 0, 0), (255, 0, 0), (0, 255, 0)], np.uint8)[indices])


def save(mini, name, mask):
    (mask if isinstance(mask, Image.Image) else Image.fromarray(mask)).save(mini.path(name))
    return str(mini.path(name))


@pytest.mark.parametrize(
    ("mask", "meanings", "areas"),
    [
        (bordered(), "1=marked,255=ignore", {"HE": 36}),
        (paletted(bordered()), "1=marked,255=ignore", {"HE": 36}),
        (blobs(1, 2, 2, 3, 4), "1=MA,2=HE,3=EX,4=soft exudates", {"MA": 36, "HE": 72, "EX": 36, "SE": 36}),
        (blobs(1, 2, 3, 4), "2=HE,other=ignore", {"HE": 36}),
        (blobs(1, 2, 3), "other=marked", {"HE": 108}),
        (blobs(63, 127, 191, 255, 255), "63=MA,127=HE,other=EX", {"MA": 36, "HE": 36, "EX": 108}),
        (blobs(*range(1, 30), 255), "255=ignore,other=marked", {"HE": 29 * 36}),
        (paletted(blobs(1, 2, 2)), "1=MA,2=HE", {"MA": 36, "HE": 72}),
        (coloured(blobs(1, 2, 2)), "#ff0000=MA,#00FF00=HE", {"MA": 36, "HE": 72}),
    ],
)
def test_several_values_stop_the_job_until_they_are_named(mini, mask, meanings, areas):
    mini.files("a.jpg")
    path = save(mini, "masks/HE/a.png", mask)
    with pytest.raises(InputError, match=r"has the values .*--mask-values"):
        mini.read()
    with pytest.raises(UnusablePhotograph, match="--mask-values"):
        MaskFile(path).marked()
    assert mini.areas(pickle.loads(pickle.dumps(mini.read(mask_values=meanings)["a"]))) == areas


def test_a_value_that_is_not_named_is_a_fault(mini):
    mini.files("a.jpg")
    save(mini, "masks/a.png", blobs(1, 2, 2, 3))
    with pytest.raises(InputError, match="has 3, which --mask-values omits"):
        mini.read(mask_values="1=MA,2=HE")
    with pytest.raises(InputError, match="'drusen' in --mask-values is not a region"):
        mini.read(mask_values="1=MA,2=drusen")


def test_classes_are_seen_across_files_and_plain_masks_keep_their_region(mini):
    mini.files("a.jpg", "b.jpg")
    for name, value in {"HE/a": 1, "HE/b": 2, "OD/a": 1, "vessels/a": 255}.items():
        save(mini, f"masks/{name}.png", blobs(value))
    with pytest.raises(InputError, match=r"values \[1, 2\]"):
        mini.read()
    a, b = mini.read(mask_values="1=MA,2=HE,255=ignore").values()
    assert (mini.areas(a), mini.areas(b)) == (
        {"MA": 36, "HE": 0, "OD": 36, "vessels": 36},
        {"MA": 0, "HE": 36},
    )


@pytest.mark.parametrize("counts", [(100, 2), (3, 9)])
def test_numbered_lesions_are_all_marked(mini, counts):
    mini.files("a.jpg", "b.jpg")
    for name, count in zip("ab", counts, strict=True):
        save(mini, f"masks/MA/{name}.png", blobs(*range(1, count + 1)))
    assert [mini.areas(record)["MA"] for record in mini.read().values()] == [36 * count for count in counts]


@given(st.integers(0, 99), st.sampled_from([38, 76, 128, 255]), st.sampled_from(["jpg", "png", "16.png"]))
def test_soft_edges_and_jpeg_keep_a_masks_area(tmp_path_factory, seed, level, ending):
    large = np.zeros((384, 384), np.float32)
    for x, y, radius in np.random.default_rng(seed).integers((30, 30, 10), (350, 350, 30), (6, 3)).tolist():
        cv2.circle(large, (x, y), radius, 1, -1)
    cover = cv2.resize(large, (96, 96), interpolation=cv2.INTER_AREA)
    path = tmp_path_factory.mktemp("mask") / f"a.{ending}"
    pixels = (
        (cover * level * 257).astype(np.uint16) if ending == "16.png" else (cover * level).astype(np.uint8)
    )
    Image.fromarray(pixels).save(path)
    assert MaskFile(str(path)).marked().sum() == pytest.approx(cover.sum(), rel=0.08)


@pytest.mark.parametrize("mask", [np.kron(blobs(100, 255), np.ones((4, 4), np.uint8)), blobs(1, 1)])
def test_classes_in_a_jpeg_are_refused(mini, mask):
    with pytest.raises(UnusablePhotograph, match="again as PNG"):
        MaskFile(save(mini, "a.jpg", mask)).marked()


@pytest.mark.parametrize(
    ("pattern", "masks"),
    [
        ("masks/1_OD_{short}.png", "masks"),
        ("masks/train/1_OD-{long}.png", "masks"),
        ("masks/1_OD/{long}.png", "masks"),
        ("masks/{number}. {long}/1_OD_{short}.tif", "masks"),
        ("truth/a. Training Set/{number}. {long}/1_OD_{short}.tif", "truth"),
        ("1_OD_{short}.png", "."),
    ],
)
def test_the_usual_ways_to_name_masks(mini, pattern, masks):
    mini.files("1_OD.jpg")
    for number, (short, long) in enumerate(
        {"MA": "Microaneurysms", "EX": "Hard Exudates", "OD": "Optic Disc"}.items(), 1
    ):
        mini.mask(pattern.format(number=number, short=short, long=long), number)
    (record,) = mini.read(masks=mini.root / masks).values()
    assert mini.areas(record) == {"MA": 1, "EX": 2, "OD": 3} and not mini.notes


def test_one_regions_folder_alone(mini):
    mini.files("a.jpg", "b.jpg")
    mini.mask("1. Microaneurysms/a_MA.tif", 4)
    mini.mask("1. Microaneurysms/b.tif", 5)
    records = mini.read(masks=mini.root / "1. Microaneurysms").values()
    assert [mini.areas(record) for record in records] == [{"MA": 4}, {"MA": 5}]


def test_index_masks_in_the_photographs_own_folders(mini):
    mini.files("P1/left.jpg", "P2/left.jpg")
    save(mini, "masks/P1/left.png", blobs(1, 2, 2))
    save(mini, "masks/P2/left.png", blobs(2))
    with pytest.raises(InputError, match="give --mask-values"):
        mini.read()
    records = mini.read(mask_values="1=MA,2=HE").values()
    assert [mini.areas(record) for record in records] == [{"MA": 36, "HE": 72}, {"MA": 0, "HE": 36}]
