import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from foveal.core.decoding import Decoding
from foveal.core.errors import InputError
from foveal.media.images import read_header, read_image, read_range

RGB = np.random.default_rng(0).integers(0, 256, (40, 48, 3), np.uint8)
RGB[0, 0] = 255
GREY = RGB[..., :1].repeat(3, axis=2)
PLANES = np.moveaxis(RGB, 2, 0)
SEVEN = np.concatenate([PLANES, PLANES, PLANES[:1]])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.tif"


def as_a_set_reads(path):
    header = read_header(path)
    pixels = read_image(path, Decoding().holding([read_range(path)]) if header.deep else Decoding())
    assert pixels.shape[:2] == header.size(True) == header.size(False)
    return pixels


@pytest.mark.parametrize("photometric", ["rgb", "minisblack"])
@pytest.mark.parametrize("planar", ["contig", "separate"])
@pytest.mark.parametrize(
    "storage",
    [{}, {"compression": "lzw", "predictor": True}, {"compression": "zlib", "tile": (16, 16), "byteorder": ">"}],
)
@pytest.mark.parametrize(("kind", "white"), [("u1", 255), ("u2", 4095), ("i2", 1023), ("u4", 65535), ("f4", 1)])
def test_three_bands_are_rgb_however_they_are_stored(path, photometric, planar, storage, kind, white):
    values = (RGB if planar == "contig" else PLANES) / 255 * white
    values = (values if kind == "f4" else values.round()).astype(kind)
    tifffile.imwrite(path, values, photometric=photometric, planarconfig=planar, **storage)
    np.testing.assert_array_equal(as_a_set_reads(path), RGB)
    assert not read_header(path).left_out


@pytest.mark.parametrize(
    ("mode", "compression"),
    [
        *((mode, "tiff_lzw") for mode in ("1", "L", "LA", "P", "RGB", "RGBA", "CMYK", "YCbCr", "LAB")),
        *(("1", name) for name in ("raw", "group3", "group4", "tiff_ccitt", "packbits")),
        *(("RGB", name) for name in ("jpeg", "packbits", "tiff_adobe_deflate")),
        *((mode, "jpeg") for mode in ("L", "YCbCr", "CMYK")),
    ],
)
def test_what_pillow_writes_is_read_as_pillow_reads_it(path, mode, compression):
    Image.fromarray(RGB).convert(mode).save(path, compression=compression)
    with Image.open(path) as image:
        np.testing.assert_allclose(as_a_set_reads(path), image.convert("RGB"), atol=1)
    assert not read_header(path).left_out


@pytest.mark.parametrize("compression", ["lzma", "zstd", "lerc", "jpeg2000", "png"])
def test_rarer_compressions_are_read(path, compression):
    tifffile.imwrite(path, RGB, compression=compression)
    np.testing.assert_array_equal(as_a_set_reads(path), RGB)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(("mode", "compression"), [("RGB", "raw"), ("1", "group4")])
def test_it_is_turned_upright_once(path, orientation, mode, compression):
    image = Image.fromarray(RGB).convert(mode)
    image.save(path, compression=compression, tiffinfo={274: orientation})
    image.getexif()[274] = orientation
    np.testing.assert_array_equal(as_a_set_reads(path), ImageOps.exif_transpose(image).convert("RGB"))


@pytest.mark.parametrize(
    ("values", "expected"),
    [(255 - RGB[..., 0], GREY), (65535 - RGB[..., 0] * np.uint16(257), GREY), (RGB[..., 0] < 99, 255 * (GREY >= 99))],
)
def test_white_may_be_zero(path, values, expected):
    tifffile.imwrite(path, values, photometric="miniswhite")
    np.testing.assert_array_equal(as_a_set_reads(path), expected)


@pytest.mark.parametrize(
    ("kind", "fill", "tag"),
    [
        ("u2", 65535, "65535"),
        ("i2", -32768, "-32768"),
        ("f4", 9999.9, "9999.9"),
        ("f4", -9999, "-9999"),
        ("f4", 3.4028235e38, "3.40282e+38"),
        ("f4", np.nan, "nan"),
        ("f8", np.inf, None),
    ],
)
def test_no_data_is_black_and_does_not_set_the_white_level(path, kind, fill, tag, capfd):
    tifffile.imwrite(path, np.array([[fill, 200, 1000]], kind), extratags=[(42113, "s", 0, tag)] if tag else [])
    assert as_a_set_reads(path)[0, :, 0].tolist() == [0, 50, 249]
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    ("kind", "values", "expected"),
    [
        ("i2", [-1024, 0, 3000], [0, 51, 200]),
        ("i2", [-9999, -20, 1000], [0, 0, 249]),
        ("f4", [np.nan, -24, -4], [0, 0, 204]),
        ("f4", [-0.6, 0, 0.6], [51, 128, 204]),
    ],
    ids=["CT", "noise and an undeclared fill", "decibels", "vegetation index"],
)
def test_negative_values_are_kept_apart(path, kind, values, expected):
    tifffile.imwrite(path, np.array([values], kind))
    assert as_a_set_reads(path)[0, :, 0].tolist() == expected


def test_floats_a_little_over_one_are_not_black(path):
    tifffile.imwrite(path, np.array([[0.4, 1.2]], np.float32))
    assert as_a_set_reads(path)[0, :, 0].tolist() == [51, 153]


@pytest.mark.parametrize(
    ("values", "options", "expected", "left_out"),
    [
        (SEVEN[:4], {"photometric": "minisblack", "planarconfig": "separate"}, RGB, "only bands 1 to 3 of 4 are read"),
        (SEVEN[:4] * np.uint16(257), {"photometric": "rgb"}, RGB, "only bands 1 to 3 of 4 are read"),
        (SEVEN[:2], {"photometric": "minisblack", "planarconfig": "separate"}, RGB * [1, 1, 0], ""),
        (np.dstack(SEVEN), {}, RGB, "only bands 1 to 3 of 7 are read"),
        (SEVEN, {}, GREY, "only page 1 of 7 is read"),
        (SEVEN, {"imagej": True, "metadata": {"axes": "ZYX"}}, GREY, "only page 1 of 7 is read"),
        (PLANES, {"imagej": True, "metadata": {"axes": "CYX"}}, RGB, ""),
        (SEVEN, {"ome": True, "metadata": {"axes": "CYX"}}, RGB, "only bands 1 to 3 of 7 are read"),
        (np.stack([PLANES, ~PLANES], 1), {"ome": True, "metadata": {"axes": "CZYX"}}, RGB, "only plane 1 of 2 is read"),
    ],
)
def test_bands_and_pages_that_are_left_out_are_named(path, values, options, expected, left_out, capsys):
    tifffile.imwrite(path, values, **options)
    np.testing.assert_array_equal(as_a_set_reads(path), expected)
    assert read_header(path).left_out == left_out
    warned = set()
    for _ in range(2):
        read_image(path, Decoding(), warned=warned)
    assert capsys.readouterr().err == (left_out and f"warning: In {path} and any image like it, {left_out}.\n")


@pytest.mark.parametrize("pages", [[(1, 0), (2, 1), (4, 1)], [(1, 0), (2, 0)], [(4, 1), (1, 0)]])
def test_pyramids_and_thumbnails_are_not_pages(path, pages):
    with tifffile.TiffWriter(path, bigtiff=True) as tiff:
        for step, reduced in pages:
            tiff.write(RGB[::step, ::step], subfiletype=reduced, metadata=None)
    np.testing.assert_array_equal(as_a_set_reads(path), RGB)
    assert not read_header(path).left_out


def test_complex_samples_are_refused_by_name(path):
    tifffile.imwrite(path, np.zeros((4, 4), np.complex64))
    with pytest.raises(InputError, match="complex64"):
        read_header(path)


def test_floats_up_to_one_keep_their_range_in_a_16_bit_set(path):
    tifffile.imwrite(path, np.float32(RGB / 255), photometric="rgb")
    np.testing.assert_array_equal(read_image(path, Decoding(white_level=4095)), RGB)


def test_a_hot_pixel_does_not_set_the_white_level(path):
    values = np.full((20, 20), 1000, np.uint16)
    values[:3, :3], values[10, 10] = 4000, 65535
    tifffile.imwrite(path, values)
    assert as_a_set_reads(path)[[0, 5, 10], [0, 5, 10], 0].tolist() == [249, 62, 255]
