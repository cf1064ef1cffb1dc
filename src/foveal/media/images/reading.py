"""Reading an image file of any format."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import simplejpeg
from numpy.typing import NDArray

from foveal.core.decoding import Decoding
from foveal.core.errors import InputError
from foveal.core.messages import warn
from foveal.geometry.arrays import Pixels
from foveal.media.images.headers import MAX_PIXELS, ImageHeader
from foveal.media.images.pillow import JPEG_END, TIFF_STARTS, header_of, identify, is_cut_short, open_file, samples_of
from foveal.media.images.pixels import array_pixels, upright

_FILL = -9999
"""This and any lower value marks missing data, which files often do not declare."""
_HEAD_BYTES = 16_384
_EIGHT_BIT_FRAME = re.compile(rb"\xff[\xc0\xc2]\0[\x0b\x11\x14]\x08")
"""The marker of a baseline or progressive JPEG with 1, 3 or 4 channels."""


def read_header(path: str | Path) -> ImageHeader:
    """Also refuses a truncated file."""
    if header := _plain_jpeg_header(path):
        return header
    with open_file(path) as file:
        if file.read(4) in TIFF_STARTS:
            from foveal.media.images.tiff import open_tiff

            with open_tiff(file, path) as tiff:
                return tiff.header()
        image = identify(file, path)
        return header_of(image)._replace(cut_short=is_cut_short(image, file))


def read_extent(path: str | Path, content: bytes) -> tuple[int, int, int]:
    """The height and width as stored, and about how many bytes decoding would unpack. Nothing is decoded."""
    with open_file(path, content) as file:
        if file.read(4) in TIFF_STARTS:
            from foveal.media.images.tiff import open_tiff

            with open_tiff(file, path) as tiff:
                return *tiff.header()[:2], tiff.unpacked_bytes()
        image = identify(file, path)
        return image.height, image.width, 4 * image.height * image.width


def read_image(
    path: str | Path, decoding: Decoding, content: bytes | None = None, warned: set[str] | None = None
) -> Pixels:
    """The file, or `content` that came from it. Given `warned`, it warns of bands left out, once for each kind."""
    header, samples = _read(path, content)
    if warned is not None and header.left_out and header.left_out not in warned:
        warned.add(header.left_out)
        warn(f"In {path} and any image like it, {header.left_out}.")
    try:
        return upright(array_pixels(samples, decoding), header.orientation if decoding.apply_exif else 1)
    except InputError as error:
        raise InputError(error.cause, error.remedy, path) from error


def read_reduced(path: str | Path, decoding: Decoding, size: tuple[int, int], factor: int) -> Pixels | None:
    """A JPEG of this height and width at a half, a quarter or an eighth of both. None for any other file."""
    with open_file(path) as file:
        if file.read(2) != b"\xff\xd8":
            return None
        header = header_of(image := identify(file, path))
        fits = size == header.size(decoding.apply_exif) and not (size[0] % factor or size[1] % factor)
        if fits and image.mode in ("RGB", "L"):
            with suppress(ValueError):
                file.seek(0)
                least = {"min_height": image.height // factor, "min_width": image.width // factor}
                pixels = simplejpeg.decode_jpeg(file.read(), **least)
                return upright(pixels, header.orientation if decoding.apply_exif else 1)
    return None


def read_range(path: str | Path) -> tuple[float, float]:
    """The least colour value, but for the lowest 0.1%, and the largest, but for hot pixels. They enclose 0."""
    colours = np.atleast_3d(_read(path)[1])[..., :3]
    negative = colours[(colours < 0) & (colours > _FILL)]
    outliers = colours.size // 1000
    low = np.partition(negative, outliers)[outliers] if len(negative) > outliers else 0
    rows = np.fmin(colours[1:], colours[:-1])
    peak, peak_of_four = (float(np.nanmax(part, initial=0)) for part in (colours, np.fmin(rows[:, 1:], rows[:, :-1])))
    return float(low), peak_of_four if 0 < 2 * peak_of_four < peak else peak


def _read(path: str | Path, content: bytes | None = None) -> tuple[ImageHeader, NDArray[Any]]:
    with open_file(path, content) as file:
        if file.read(4) in TIFF_STARTS:
            from foveal.media.images.tiff import open_tiff

            with open_tiff(file, path) as tiff:
                return tiff.header(), tiff.samples()
        image = identify(file, path)
        return header_of(image), samples_of(image, file)


def _plain_jpeg_header(path: str | Path) -> ImageHeader | None:
    """Of a whole 8-bit JPEG with no EXIF, as large sets mostly hold, in a fraction of Pillow's time. Otherwise None."""
    with suppress(OSError, ValueError), open(path, "rb", buffering=0) as file:  # noqa: PTH123 (a Path is slow)
        head = file.read(_HEAD_BYTES)
        file.seek(-2, os.SEEK_END)
        if file.read() == JPEG_END and b"Exif" not in head and _EIGHT_BIT_FRAME.search(head):
            height, width, *_ = simplejpeg.decode_jpeg_header(head)
            return ImageHeader(height, width) if 0 < height * width <= MAX_PIXELS else None
    return None
