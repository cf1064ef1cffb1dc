import base64
import pickle
import subprocess
import sys

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

from foveal.core.decoding import Decoding
from foveal.core.errors import InputError
from foveal.media.images import ImageTooLargeError, array_pixels, image_pixels, is_image_file, read_header, read_image
from tests.label_sets import picture

NOISE = np.random.default_rng(0).integers(0, 256, (96, 128, 3), np.uint8)
# 96 x 64 with a white top left corner. As in a phone's files, both the container and EXIF ask for a turn to the right.
HEIC = base64.b64decode(
    "AAAAHGZ0eXBoZWljAAAAAG1pZjFoZWljbWlhZgAAAaFtZXRhAAAAAAAAACFoZGxyAAAAAAAAAABwaWN0AAAAAAAAAAAAAAAAAAAAADRpbG9jAAAA"
    "AERAAAIAAQAAAAABxQABAAAAAAAAAB4AAgAAAAAB4wABAAAAAAAAACQAAAA4aWluZgAAAAAAAgAAABVpbmZlAgAAAAABAABodmMxAAAAABVpbmZl"
    "AgAAAQACAABFeGlmAAAAAA5waXRtAAAAAAABAAAA4GlwcnAAAADAaXBjbwAAAHhodmNDAQNwAAAAkAAAAAAAHvAA/P34+AAADwNgAAEAGEABDAH/"
    "/wNwAAADAJAAAAMAAAMAHroCQGEAAQArQgEBA3AAAAMAkAAAAwAAAwAeoDCBBZbqSSmubgIaDAgAAAMAyAAAAwAIQGIAAQAHRAHBcrAiQAAAABNj"
    "b2xybmNseAABAA0ABoAAAAAUaXNwZQAAAAAAAABgAAAAQAAAABBwaXhpAAAAAAMICAgAAAAJaXJvdAMAAAAYaXBtYQAAAAAAAAABAAEFgQIDBIUA"
    "AAAaaXJlZgAAAAAAAAAOY2RzYwACAAEAAQAAAEptZGF0AAAAGigBrxmA/QDkXvvroET/8ydPv/rGxz0up5GwAAAABkV4aWYAAE1NACoAAAAIAAEB"
    "EgADAAAAAQAGAAAAAAAA"
)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "avif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_rotation_is_pillows_and_can_be_ignored(tmp_path, orientation, suffix):
    path = picture(tmp_path / f"a.{suffix}", orientation=orientation)
    with Image.open(path) as image:
        upright, stored = np.asarray(ImageOps.exif_transpose(image)), np.asarray(image)
        np.testing.assert_array_equal(image_pixels(image, Decoding()), upright)
    np.testing.assert_array_equal(read_image(path, Decoding()), upright)
    np.testing.assert_array_equal(read_image(path, Decoding(apply_exif=False)), stored)
    assert read_header(path).size(apply_exif=True) == upright.shape[:2]


@pytest.mark.parametrize("apply", [True, False])
def test_a_rotated_tiffs_header_agrees_with_its_pixels(tmp_path, apply):
    path = picture(tmp_path / "a.tif", orientation=6)
    assert read_header(path).size(apply) == read_image(path, Decoding(apply_exif=apply)).shape[:2] == (100, 80)


@pytest.mark.parametrize(
    ("mode", "suffix", "expected"),
    [
        ("L", "png", (124, 124, 124)),
        ("LA", "png", (124, 124, 124)),
        ("P", "png", (204, 102, 51)),
        ("RGBA", "png", (204, 102, 51)),
        ("CMYK", "jpg", (204, 102, 51)),
        ("RGB", "tif", (204, 102, 51)),
        ("RGB", "webp", (204, 102, 51)),
        ("RGB", "bmp", (204, 102, 51)),
    ],
)
def test_every_mode_becomes_rgb(tmp_path, mode, suffix, expected):
    Image.new("RGB", (16, 8), (204, 102, 51)).convert(mode).save(path := tmp_path / f"a.{suffix}")
    pixels = read_image(path, Decoding())
    assert (pixels.shape, pixels.dtype, read_header(path)) == ((8, 16, 3), np.uint8, (8, 16, 1, False, False, "", 1))
    np.testing.assert_allclose(pixels[4, 4], expected, atol=3)


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("values", [[1365], [4095, 1365, 0]])
def test_sixteen_bits_are_scaled_not_clipped(tmp_path, suffix, values):
    cv2.imwrite(str(path := tmp_path / f"a.{suffix}"), np.full((4, 4, len(values)), values[::-1], np.uint16))
    expected = np.broadcast_to(values, 3)
    assert read_header(path).deep
    assert read_image(path, Decoding(white_level=4095))[0, 0].tolist() == (expected / 4095 * 255).round().tolist()
    assert read_image(path, Decoding())[0, 0].tolist() == (expected / 257).round().tolist()


@pytest.mark.parametrize(("cut", "tail"), [(0, b"trailing bytes"), (2, b""), (40, b"")])
def test_a_jpeg_is_kept_if_only_its_end_is_odd(tmp_path, cut, tail):
    Image.fromarray(NOISE).save(path := tmp_path / "a.jpg")
    whole, content = read_image(path, Decoding()), path.read_bytes()
    path.write_bytes(content[: len(content) - cut] + tail)
    np.testing.assert_array_equal(read_image(path, Decoding())[:72], whole[:72])
    assert read_header(path).cut_short == bool(cut)


@pytest.mark.parametrize("suffix", ["jpg", "png", "bmp", "tif", "webp", "avif"])
@pytest.mark.parametrize("share", [0, 0.6])
def test_a_truncated_file_is_named(tmp_path, suffix, share):
    Image.fromarray(NOISE).save(path := tmp_path / f"a.{suffix}")
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    for attempt in (lambda: read_header(path), lambda: read_image(path, Decoding())):
        with pytest.raises(InputError, match=f"a.{suffix}: cannot be read"):
            attempt()


def test_stray_bytes_in_a_jpeg_print_nothing(tmp_path, capfd):
    whole = read_image(path := picture(tmp_path / "a.jpg"), Decoding())
    path.write_bytes(path.read_bytes()[:-2] + b"stray" * 20 + b"\xff\xd9")
    np.testing.assert_array_equal(read_image(path, Decoding()), whole)
    assert capfd.readouterr().err == ""


def test_arrays_become_rgb_or_are_refused():
    for array in (np.full((2, 3), 51, np.uint8), np.full((2, 3, 4), 51 * 257, np.uint16), np.full((2, 3, 1), 0.2)):
        np.testing.assert_array_equal(array_pixels(array, Decoding()), np.full((2, 3, 3), 51))
    for array, said in (
        (np.zeros((3, 20, 20), np.uint8), "channels last"),
        (np.zeros(5), r"shape \(5,\) is not an image"),
        (np.full((2, 2), 200.0), "reaches 200"),
        (np.zeros((2, 2), np.int64), "int64 has no known range"),
    ):
        with pytest.raises(InputError, match=said):
            array_pixels(array, Decoding())


def test_junk_is_not_an_image():
    assert list(filter(is_image_file, ["A.JPG", "._a.jpg", "__MACOSX/a.jpg", "Thumbs.db", "a.txt"])) == ["A.JPG"]


def test_the_size_error_survives_the_trip_from_a_worker():
    assert "a.png: the image is over" in str(pickle.loads(pickle.dumps(ImageTooLargeError("a.png"))))


def test_a_heic_is_turned_upright_once(tmp_path):
    (path := tmp_path / "a.HEIC").write_bytes(HEIC)
    pixels = read_image(path, Decoding())
    assert pixels.shape[:2] == read_header(path).size(True) == (96, 64)
    assert pixels[4, -4, 0] > 200 > pixels[4, 4, 0]
    path.write_bytes(HEIC[:-20])
    with pytest.raises(InputError, match="cannot be read"):
        read_header(path)


@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"icc_profile": bytes(20_000)}, {"quality": 100}])
def test_a_jpegs_header_is_read_whatever_comes_before_it(tmp_path, mode, options):
    Image.fromarray(NOISE).convert(mode).save(path := tmp_path / "a.jpg", comment=b"\xff\xc0\0\x11\x08abcd", **options)
    assert read_header(path) == (96, 128, 1, False, False, "", 1)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("suffix", ["jpg", "png", "bmp", "webp", "avif", "tif", "group4.tif"])
@pytest.mark.parametrize("limit", [100, 10_000])
def test_pillows_limit_neither_applies_nor_changes(tmp_path, monkeypatch, suffix, limit):
    image, path = Image.fromarray(NOISE), tmp_path / f"a.{suffix}"
    image.convert("1").save(path, compression="group4") if "group4" in suffix else image.save(path)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", limit)
    assert read_image(path, Decoding()).shape[:2] == read_header(path).size(True) == (96, 128)
    assert limit == Image.MAX_IMAGE_PIXELS


def test_importing_leaves_pillow_and_the_warning_filters_alone():
    program = (
        "import warnings, numpy; from PIL import Image; state = lambda: (Image.MAX_IMAGE_PIXELS, warnings.filters[:]);"
        "before = state(); import foveal.media.images.tiff; assert state() == before"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
