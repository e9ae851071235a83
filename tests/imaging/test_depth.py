"""Every route by which pixels enter gives the same 8-bit photograph."""

import struct
import tracemalloc
import zlib

import cv2
import imagecodecs
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from fundus_models.errors import InputError, UnusablePhotograph
from fundus_models.imaging import limits
from fundus_models.imaging.cohort_depth import cohort_depth
from fundus_models.imaging.decode import decode
from fundus_models.imaging.in_memory import write_picture

pydicom = pytest.importorskip("pydicom")
uid = pydicom.uid


@pytest.fixture(scope="module")
def bright(eye):
    return eye[40:360:4, ::4].copy()


@pytest.fixture(scope="module")
def dim(bright):
    return bright // 5


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return tmp_path_factory.mktemp("depth") / "photograph"


def deep(pixels, bits):
    """With a sensor's finer levels, which round to the same 8 bits."""
    finer = pixels + np.random.default_rng(0).uniform(-0.3, 0.3, pixels.shape)
    return np.round(finer.clip(0, 255) / 255 * (2**bits - 1)).astype(np.uint16 if bits > 8 else np.uint8)


def read(path, bits=None):
    return decode(str(path), bits=bits)[0]


def ppm(values, most):
    kind = b"P6" if values.ndim == 3 else b"P5"
    return b"%s %d %d %d\n" % (kind, *values.shape[1::-1], most) + values.astype(">u2").tobytes()


def tiff(path, values, **options):
    tifffile.imwrite(path, values, **{"photometric": "rgb" if values.ndim == 3 else "minisblack"} | options)


def lossless_jpeg(values, bits):
    colours = "RGB" if values.ndim == 3 else None
    return imagecodecs.jpeg8_encode(
        values, lossless=True, bitspersample=bits, colorspace=colours, outcolorspace=colours
    )


def jpeg2000(values, bits, **options):
    return imagecodecs.jpeg2k_encode(values, reversible=True, bitspersample=bits, **options)


CODECS = {
    uid.JPEGLosslessSV1: lossless_jpeg,
    uid.JPEGLSLossless: lambda values, _: imagecodecs.jpegls_encode(values),
    uid.JPEG2000Lossless: lambda values, bits: jpeg2000(values, bits, codecformat="j2k"),
}
SYNTAXES = [uid.ExplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian, uid.RLELossless, *CODECS]


def dicom(path, values, bits, syntax=uid.ExplicitVRLittleEndian, keep=1.0, **tags):
    dataset = pydicom.Dataset()
    dataset.SOPClassUID = uid.OphthalmicPhotography16BitImageStorage
    dataset.set_pixel_data(values, "RGB" if values.ndim == 3 else "MONOCHROME2", bits)
    if syntax == uid.RLELossless:
        dataset.compress(syntax)
    elif syntax in CODECS:
        frame = CODECS[syntax](values, bits)
        dataset.PixelData = pydicom.encaps.encapsulate([frame[: int(keep * len(frame))]])
    dataset.file_meta.TransferSyntaxUID = syntax
    dataset.update(tags)
    dataset.save_as(path, enforce_file_format=True)


STATING = {
    "PPM": lambda path, values, bits: path.write_bytes(ppm(values, 2**bits - 1)),
    "JPEG 2000": lambda path, values, bits: path.write_bytes(jpeg2000(values, bits)),
    "packed TIFF": lambda path, values, bits: tiff(path, values, bitspersample=bits),
    "tagged TIFF": lambda path, values, bits: tiff(path, values, extratags=[(281, "H", 1, 2**bits - 1)]),
}
SILENT = {
    "PNG": lambda path, values: path.write_bytes(imagecodecs.png_encode(values)),
    "PPM": lambda path, values: path.write_bytes(ppm(values, 65535)),
    "JPEG 2000": lambda path, values: path.write_bytes(jpeg2000(values, 16)),
    "LZW TIFF": lambda path, values: tiff(path, values, compression="lzw", predictor=True, byteorder=">"),
    "tiled TIFF": lambda path, values: tiff(path, values, tile=(32, 32), bigtiff=True),
    "planar TIFF": lambda path, values: (
        tiff(path, values.transpose(2, 0, 1), planarconfig="separate")
        if values.ndim == 3
        else tiff(path, values)
    ),
    "array": lambda path, values: write_picture(values, path),
}


@pytest.mark.parametrize("kind", STATING)
@pytest.mark.parametrize("bits", [10, 12, 14])
def test_a_stated_depth_is_believed_over_the_cohorts(file, dim, kind, bits):
    STATING[kind](file, deep(dim, bits), bits)
    assert np.array_equal(read(file, 16), dim)
    STATING[kind](file, deep(dim[..., 1], bits), bits)
    assert np.array_equal(read(file), dim[..., [1, 1, 1]])


@pytest.mark.parametrize("syntax", SYNTAXES, ids=lambda syntax: syntax.keyword)
@pytest.mark.parametrize("bits", [8, 12, 16])
def test_dicom_states_its_depth_in_every_syntax(file, dim, syntax, bits):
    dicom(file, deep(dim, bits), bits, syntax)
    assert np.array_equal(read(file), dim)
    dicom(file, deep(255 - dim[..., 1], bits), bits, syntax, PhotometricInterpretation="MONOCHROME1")
    assert np.array_equal(read(file), dim[..., [1, 1, 1]])


@pytest.mark.parametrize("syntax", CODECS, ids=lambda syntax: syntax.keyword)
def test_a_dicom_frame_is_converted_once_and_never_padded_or_cropped(file, bright, syntax):
    ybr = np.asarray(Image.fromarray(bright).convert("YCbCr"))
    dicom(file, ybr, 8, syntax, PhotometricInterpretation="YBR_FULL")
    assert np.abs(read(file) - bright.astype(float)).mean() < 1.5
    for fault in ({"keep": 0.5}, {"Rows": 40}):
        dicom(file, bright, 8, syntax, **fault)
        with pytest.raises(UnusablePhotograph, match="cannot be decoded"):
            read(file)


def test_a_dicom_palette_sets_the_scale(file, dim):
    tags = {"PhotometricInterpretation": "PALETTE COLOR"}
    for colour in ("Red", "Green", "Blue"):
        tags[f"{colour}PaletteColorLookupTableDescriptor"] = [256, 0, 16]
        tags[f"{colour}PaletteColorLookupTableData"] = (np.arange(256, dtype="<u2") * 257).tobytes()
    dicom(file, dim[..., 0].copy(), 8, **tags)
    assert np.array_equal(read(file), dim[..., [0, 0, 0]])


@pytest.mark.parametrize("kind", SILENT)
@given(bits=st.sampled_from([10, 12, 14, 16]), grey=st.booleans(), width=st.integers(51, 54))
def test_an_unstated_depth_is_the_cohorts(file, bright, kind, bits, grey, width):
    pixels = bright[30:50, :width] // 3
    SILENT[kind](file, deep(pixels[..., 0] if grey else pixels, bits))
    assert np.array_equal(read(file, bits), pixels[..., [0, 0, 0]] if grey else pixels)


@pytest.mark.parametrize("bits", [10, 12, 16])
def test_neither_a_dim_photograph_nor_a_hot_pixel_sways_the_cohort(tmp_path, bright, dim, bits):
    hot, paths = deep(bright, bits), [tmp_path / name for name in ("dim.png", "hot.png", "8.png", "no.png")]
    hot[0, 0] = 65535
    for path, values in zip(paths, (deep(dim, bits), hot, bright), strict=False):
        SILENT["PNG"](path, values)
    assert cohort_depth(map(str, paths)) == (bits, 2)
    assert cohort_depth(map(str, paths[2:])) is None
    assert np.array_equal(read(paths[1], bits)[1:], bright[1:])


def test_a_dim_photograph_stretched_from_8_bits_is_not_brightened(file, dim):
    SILENT["PNG"](file, dim.astype(np.uint16) * 257)
    assert np.array_equal(read(file), dim)


@pytest.mark.parametrize(("own", "cohort"), [(12, 16), (16, 12)])
def test_a_photograph_of_another_depth_than_its_cohort_fails(file, bright, own, cohort):
    SILENT["PNG"](file, deep(bright, own))
    with pytest.raises(UnusablePhotograph, match=f"take {own} bits, and this cohort is read as {cohort}-bit"):
        read(file, cohort)


def test_deep_files_are_turned_and_masked_like_any_other(file, bright):
    turned, exif = np.rot90(deep(bright, 16)).copy(), Image.Exif()
    tiff(file, turned, extratags=[(274, "H", 1, 6)])
    assert np.array_equal(read(file), bright)
    exif[274] = 6
    Image.fromarray(turned[..., 0].copy()).save(file, "PNG", exif=exif)
    assert np.array_equal(read(file), bright[..., [0, 0, 0]])
    lit = bright.any(axis=2, keepdims=True)
    SILENT["PNG"](file, np.dstack([np.where(lit, deep(bright, 12), 3000), lit * 65535]).astype(np.uint16))
    assert np.array_equal(read(file), bright)
    tiff(file, deep(255 - bright[..., 0], 16), photometric="miniswhite")
    assert np.array_equal(read(file), bright[..., [0, 0, 0]])


@pytest.mark.parametrize("kind", SILENT)
def test_half_a_deep_file_is_never_padded(file, bright, kind):
    SILENT[kind](file, deep(bright, 16))
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
    with pytest.raises(UnusablePhotograph):
        read(file)


def test_colours_stored_as_pages_are_not_read_as_grey(file, bright):
    tifffile.imwrite(file, deep(bright, 16).transpose(2, 0, 1), imagej=True)
    with pytest.raises(UnusablePhotograph, match="stack of planes"):
        read(file)


def test_arrays_and_pil_images_agree_with_files(tmp_path, file, bright, dim):
    lit, exif = bright.any(axis=2, keepdims=True), Image.Exif()
    transparent = np.dstack([np.where(lit, bright, 200), lit * 255]).astype(np.uint8)
    exif[274] = 6
    Image.fromarray(np.rot90(bright)).save(tmp_path / "turned.png", exif=exif)
    cv2.imwrite(tmp_path / "deep.png", deep(bright, 12)[..., ::-1])
    Image.fromarray(dim).save(tmp_path / "edited.png")
    with (
        Image.open(tmp_path / "turned.png") as turned,
        Image.open(tmp_path / "deep.png") as twelve_bit,
        Image.open(tmp_path / "edited.png") as edited,
    ):
        edited.paste(Image.fromarray(bright))
        arrays = [bright, bright / 255, bright.astype(np.float32), bright.astype(int), transparent]
        images = [Image.fromarray(transparent), turned, turned.convert("RGB"), twelve_bit, edited]
        for picture in [*arrays, *images]:
            write_picture(picture, file)
            assert np.array_equal(read(file), bright)
    for grey in (bright[..., 0], bright[..., :1], Image.fromarray(deep(bright[..., 0], 16))):
        write_picture(grey, file)
        assert np.array_equal(read(file), bright[..., [0, 0, 0]])


def test_a_networks_input_is_not_taken_for_a_photograph(file, bright):
    with pytest.raises(InputError, match=r"not uint8 \(3, 80, 100\)"):
        write_picture(bright.transpose(2, 0, 1), file)
    write_picture((bright / 255 - 0.45) / 0.22, file)
    with pytest.raises(UnusablePhotograph, match="are not brightnesses"):
        read(file)


def huge_tiff(**tags):
    def write(path, values):
        tiff(path, values, tile=(16, 16), compression="zlib")
        with tifffile.TiffFile(path, mode="r+") as opened:
            for name, value in tags.items():
                opened.pages.first.tags[name].overwrite(value)

    return write


def huge_jpeg2000(path, values):
    content = jpeg2000(values, 16, codecformat="j2k")
    path.write_bytes(content[:8] + struct.pack(">II", 60_000, 60_000) + content[16:])


def huge_png(path, values):
    content = imagecodecs.png_encode(values)
    header = b"IHDR" + struct.pack(">II", 9_000, 9_000) + content[24:29]
    path.write_bytes(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:])


@pytest.mark.parametrize(
    "write",
    [
        huge_tiff(ImageWidth=60_000, ImageLength=60_000),
        huge_tiff(TileWidth=60_000, TileLength=60_000),
        huge_tiff(ImageWidth=4_000, ImageLength=4_000, SamplesPerPixel=1_000, BitsPerSample=16),
        huge_jpeg2000,
        huge_png,
        lambda path, values: dicom(path, values, 16, uid.RLELossless, Rows=60_000, Columns=60_000),
    ],
)
def test_a_small_file_cannot_claim_much_memory(file, write):
    write(file, np.zeros((16, 16, 3), np.uint16))
    with pytest.raises(UnusablePhotograph, match="too large"):
        read(file)


def test_a_deflated_dicom_is_measured_before_it_is_inflated(file, dim, monkeypatch):
    dicom(file, dim, 8, uid.DeflatedExplicitVRLittleEndian, EncapsulatedDocument=bytes(60_000_000))
    monkeypatch.setattr(limits, "MAX_BYTES", 1_000_000)
    tracemalloc.start()
    with pytest.raises(UnusablePhotograph, match="too large"):
        read(file)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 50_000_000
