"""Every format but TIFF, through Pillow. Foveal's limit on pixels holds in place of Pillow's, which stays as it is."""

import io
import os
import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import simplejpeg
from numpy.typing import NDArray
from PIL import Image, ImageFile

from foveal.core.decoding import Decoding
from foveal.core.errors import InputError, first_line
from foveal.geometry.arrays import Pixels
from foveal.media.images.headers import MAX_PIXELS, ImageHeader, ImageTooLargeError, container_boxes
from foveal.media.images.pixels import array_pixels, upright

JPEG_END = b"\xff\xd9"
TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")

# Naming the decoders keeps a file with a misleading suffix away from the rest, some of which start other programs.
_DECODERS = (
    (0, b"\xff\xd8\xff", "PIL.JpegImagePlugin", "JpegImageFile"),
    (0, b"\x89PNG", "PIL.PngImagePlugin", "PngImageFile"),
    (0, b"BM", "PIL.BmpImagePlugin", "BmpImageFile"),
    (8, b"WEBP", "PIL.WebPImagePlugin", "WebPImageFile"),
    (0, TIFF_STARTS, "PIL.TiffImagePlugin", "TiffImageFile"),
    (0, b"GIF8", "PIL.GifImagePlugin", "GifImageFile"),
    (4, b"ftyp", "pi_heif", "HeifImageFile"),
)
_FAILURES = (OSError, ValueError, SyntaxError, EOFError, TypeError, LookupError, RuntimeError, struct.error)
_ORIENTATION = 0x0112
_LIMIT_LOCK = threading.Lock()


@contextmanager
def open_file(path: str | Path, content: bytes | None = None) -> Iterator[BinaryIO]:
    """The file, or `content` that came from it, with every failure to open or decode it explained."""
    try:
        with open(path, "rb") if content is None else io.BytesIO(content) as file:  # noqa: PTH123 (a Path is slow)
            yield file
    except Image.DecompressionBombError as error:
        raise ImageTooLargeError(path) from error
    except _FAILURES as error:
        reason = getattr(error, "strerror", None) or first_line(error)
        remedy = "Restore it, save it as JPEG or PNG, or remove it."
        raise InputError(f"cannot be read as an image ({reason})", remedy, path) from error


@contextmanager
def open_image(path: str | Path, content: bytes | None = None) -> Iterator[Image.Image]:
    with open_file(path, content) as file:
        yield identify(file, path)


def identify(file: BinaryIO, path: str | Path) -> ImageFile.ImageFile:
    """`Image.open` without its limit, which would refuse ordinary slides and aerial images."""
    file.seek(0)
    head = file.read(48)
    names = next((names for offset, mark, *names in _DECODERS if head.startswith(mark, offset)), None)
    if names is None:
        raise OSError("not JPEG, PNG, BMP, WebP, TIFF, AVIF or HEIC")
    if names[0] == "pi_heif" and (b"avif" in head or b"avis" in head):
        names = ["PIL.AvifImagePlugin", "AvifImageFile"]
    decoder: type[ImageFile.ImageFile] = getattr(import_module(names[0]), names[1])
    try:
        file.seek(0)
        image = decoder(file)
    except Image.DecompressionBombError:
        with _own_limit():
            file.seek(0)
            image = decoder(file)
    if image.width * image.height > MAX_PIXELS:
        raise ImageTooLargeError(path)
    if image.format == "TIFF" and image.width * image.height > (Image.MAX_IMAGE_PIXELS or MAX_PIXELS):
        with _own_limit():
            image.load_prepare()
    return image


def header_of(image: Image.Image) -> ImageHeader:
    deep = image.format == "PNG" and any(";16" in str(tile.args) for tile in getattr(image, "tile", ()))
    left_out = "only one of its frames is read" if getattr(image, "is_animated", False) else ""
    return ImageHeader(image.height, image.width, _orientation(image), deep, False, left_out)


def is_cut_short(image: Image.Image, file: BinaryIO) -> bool:
    """Refuses a file that lacks more than a JPEG may. It is decoded only if it does not end as its format should."""
    if not _ends_well(image, file):
        try:
            image.load()
        except OSError:
            _finish_jpeg(image, file)
            return True
    return False


def samples_of(image: Image.Image, file: BinaryIO) -> NDArray[Any]:
    """Grey or RGB values at the file's own depth."""
    file.seek(0)
    if image.format == "JPEG" and image.mode in ("RGB", "L"):
        # Pillow's pixels in a fraction of the time. It refuses any flaw, where OpenCV would print a line on every read.
        with suppress(ValueError):
            return np.asarray(simplejpeg.decode_jpeg(file.read()))
    if image.mode in ("RGB", "RGBA") and header_of(image).deep:
        import cv2  # Pillow keeps only the high byte of 16-bit colour.

        samples = cv2.imdecode(np.frombuffer(file.read(), np.uint8), cv2.IMREAD_UNCHANGED)
        if samples is None:
            raise OSError("its 16-bit data is damaged")
        return samples if samples.ndim == 2 else samples[..., 2::-1]
    try:
        return _converted(image)
    except OSError:
        return _finish_jpeg(image, file)


def image_pixels(image: Image.Image, decoding: Decoding) -> Pixels:
    """An open Pillow image as RGB."""
    try:
        pixels = array_pixels(_converted(image), decoding)
    except _FAILURES as error:
        name = getattr(image, "filename", None) or None
        raise InputError(f"the image cannot be decoded ({first_line(error)})", "Restore it.", name) from error
    return upright(pixels, _orientation(image) if decoding.apply_exif else 1)


def encode_image(pixels: Pixels) -> bytes:
    """JPEG bytes."""
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "JPEG", quality=92)
    return buffer.getvalue()


@contextmanager
def _own_limit() -> Iterator[None]:
    """For the moment in which the WebP and TIFF decoders consult Pillow's limit themselves."""
    with _LIMIT_LOCK:
        limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, MAX_PIXELS
        try:
            yield
        finally:
            Image.MAX_IMAGE_PIXELS = limit


def _converted(image: Image.Image) -> NDArray[Any]:
    if image.mode in ("RGB", "RGBA", "L", "F") or image.mode.startswith("I"):
        return np.asarray(image)
    return np.asarray(image.convert("RGBA" if image.mode in ("P", "PA") else "RGB"))


def _finish_jpeg(image: Image.Image, file: BinaryIO) -> NDArray[Any]:
    """A JPEG that failed to load, if no more than part of its last row of blocks is missing."""
    if image.format == "JPEG":
        file.seek(0)
        finished = identify(io.BytesIO(file.read() + JPEG_END), "")
        # The decoder fills what is missing with middle grey, which CMYK stores inverted.
        if not np.isin(np.asarray(finished)[-1], (127, 128)).all():
            return _converted(finished)
    raise OSError("it is truncated or damaged")


def _ends_well(image: Image.Image, file: BinaryIO) -> bool:
    length = file.seek(0, os.SEEK_END)
    if image.format in ("HEIF", "AVIF"):
        return all(is_whole for _, is_whole in container_boxes(file))
    if image.format == "BMP":
        return length >= image.width * image.height * len(image.getbands())
    file.seek(max(0, length - 8))
    tail = file.read()
    return image.format == "WEBP" or tail.endswith(JPEG_END) or tail.startswith(b"IEND")


def _orientation(image: Image.Image) -> int:
    # Asking a PNG that has shown no EXIF so far would decode it, and a TIFF's decoder turns it upright by itself.
    # So does HEIC's, which then resets the tag.
    if "exif" not in image.info or image.format == "TIFF":
        return 1
    try:
        orientation = image.getexif().get(_ORIENTATION, 1)
    except _FAILURES:
        return 1
    return int(orientation) if orientation in range(1, 9) else 1
