import struct
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image

from fundus_models.errors import UnusablePhotograph
from fundus_models.imaging.decode import MAX_PIXELS, decode
from fundus_models.imaging.photograph import load_photograph


def error(path, expected):
    return np.abs(decode(str(path))[0].astype(float) - expected).mean()


@pytest.mark.parametrize(
    ("name", "mode"),
    [
        ("a.JPG", "RGB"),
        ("a.jpg", "CMYK"),
        ("a.png", "RGBA"),
        ("a.tif", "RGB"),
        ("a.tif", "CMYK"),
        ("глаз 眼.bmp", "RGB"),
        ("a.ppm", "RGB"),
    ],
)
def test_formats_and_colour_modes(tmp_path, eye, name, mode):
    Image.fromarray(eye).convert(mode).save(
        tmp_path / name, **({"quality": 95} if "j" in name.lower() else {})
    )
    assert error(tmp_path / name, eye) < 1.5


def test_grey_becomes_three_channels(tmp_path, eye):
    Image.fromarray(eye[..., 1]).save(tmp_path / "a.png")
    assert error(tmp_path / "a.png", eye[..., 1:2]) == 0


def test_a_transparent_surround_is_black(tmp_path, eye):
    lit = eye.any(axis=2, keepdims=True)
    Image.fromarray(np.dstack([np.where(lit, eye, 200), lit * 255]).astype(np.uint8)).save(tmp_path / "a.png")
    assert error(tmp_path / "a.png", eye) == 0


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("bits", [12, 16])
@pytest.mark.parametrize("channels", [slice(3), slice(1)])
def test_deep_files_keep_their_brightness(tmp_path, eye, suffix, bits, channels):
    deep = np.round(eye[..., channels] / 255 * (2**bits - 1)).astype(np.uint16)
    cv2.imwrite(str(tmp_path / f"a{suffix}"), deep[..., ::-1])
    assert error(tmp_path / f"a{suffix}", eye[..., channels]) == 0


@pytest.mark.parametrize("name", ["a.jpg", "a.tif", "a.png"])
def test_exif_orientation_is_applied(tmp_path, eye, name):
    exif = Image.Exif()
    exif[274] = 6
    Image.fromarray(np.rot90(eye[40:360])).save(tmp_path / name, exif=exif)
    assert decode(str(tmp_path / name))[1] == (400, 320)
    assert error(tmp_path / name, eye[40:360]) < 2


def write_dicom(path, values, colour):
    pydicom = pytest.importorskip("pydicom")
    dataset = pydicom.Dataset()
    dataset.SOPClassUID = pydicom.uid.OphthalmicPhotography8BitImageStorage
    dataset.PatientName = "Secret^Name"
    dataset.set_pixel_data(values, colour, 8)
    dataset.save_as(path, enforce_file_format=True)
    return path


def test_rgb_and_ybr_dicom_decode_alike(tmp_path, eye):
    ybr = np.asarray(Image.fromarray(eye).convert("YCbCr"))
    assert error(write_dicom(tmp_path / "rgb.dcm", eye, "RGB"), eye) == 0
    assert error(write_dicom(tmp_path / "IM0001", ybr, "YBR_FULL"), eye) < 1.5
    assert error(write_dicom(tmp_path / "m.dcm", 255 - eye[..., 0], "MONOCHROME1"), eye[..., :1]) == 0


def test_jpeg_inside_dicom_is_converted_once(tmp_path, eye):
    pydicom = pytest.importorskip("pydicom")
    dataset = pydicom.dcmread(write_dicom(tmp_path / "a.dcm", eye, "RGB"))
    Image.fromarray(eye).save(tmp_path / "a.jpg", quality=95, subsampling=1)
    dataset.PixelData = pydicom.encaps.encapsulate([(tmp_path / "a.jpg").read_bytes()])
    dataset.PhotometricInterpretation = "YBR_FULL_422"
    dataset.file_meta.TransferSyntaxUID = pydicom.uid.JPEGBaseline8Bit
    dataset.save_as(tmp_path / "a.dcm")
    assert error(tmp_path / "a.dcm", eye) < 1.5


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif", "a.bmp"])
@pytest.mark.parametrize("at_least", [None, 100])
def test_half_a_file_is_never_padded(tmp_path, eye, name, at_least):
    Image.fromarray(eye).save(path := tmp_path / name)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(UnusablePhotograph, match="cannot be decoded"):
        load_photograph(str(path), at_least)


@pytest.mark.parametrize(
    ("content", "reason"), [(None, "missing"), (b"", "empty"), (b"<html>", "not a photograph")]
)
def test_files_that_are_no_photograph(tmp_path, content, reason):
    if content is not None:
        (tmp_path / "a.jpg").write_bytes(content)
    with pytest.raises(UnusablePhotograph, match=reason):
        load_photograph(str(tmp_path / "a.jpg"))


@pytest.mark.parametrize("side", [8_001, 60_000])
def test_a_huge_declared_size_is_refused_unread(tmp_path, side):
    Image.new("RGB", (8, 8)).save(path := tmp_path / "a.png")
    data = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", side, side) + data[24:29]
    path.write_bytes(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:])
    with pytest.raises(UnusablePhotograph, match=f"{MAX_PIXELS:,}"):
        load_photograph(str(path))


def test_a_reduced_decode_gives_the_same_circle(tmp_path, eye):
    Image.fromarray(eye).resize((1201, 1201)).save(tmp_path / "a.jpg")  # not a whole number of blocks
    reduced = load_photograph(str(tmp_path / "a.jpg"), at_least=140)
    assert reduced.pixels.shape == (151, 151, 3)
    assert reduced.circle[:3] == pytest.approx((600.5, 600.5, 0.48 * 1201), abs=2)


def test_a_small_retina_is_decoded_in_more_detail(tmp_path, eye):
    Image.fromarray(np.pad(eye, ((200, 200), (200, 200), (0, 0)))).save(tmp_path / "a.jpg")
    assert load_photograph(str(tmp_path / "a.jpg"), at_least=180).pixels.shape == (400, 400, 3)
