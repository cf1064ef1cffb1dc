"""Image files in and out. Pixels are 8-bit RGB everywhere else."""

import io
import os
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
import simplejpeg
from numpy.typing import NDArray
from PIL import Image, UnidentifiedImageError

from foveal.core.arrays import Pixels
from foveal.core.errors import InputError, first_line

IMAGE_SUFFIXES = frozenset({".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".webp", ".tif", ".tiff"})
UNREADABLE_SUFFIXES = (".heic", ".heif", ".avif", ".gif", ".jp2", ".dcm", ".dng", ".ppm", ".pgm")
MAX_PIXELS = 500_000_000
DEEP_IMAGES_SAMPLED = 16
"""How many images of more than 8 bits are read to choose a white level."""

# Pillow's own limit would refuse ordinary slides and aerial images. Foveal's is checked on every open.
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)
warnings.filterwarnings("ignore", rf".* exceeds limit of {MAX_PIXELS} pixels", Image.DecompressionBombWarning)

# Naming the decoders keeps a file with a misleading suffix away from the rest, some of which start other programs.
_DECODERS = ("JPEG", "PNG", "BMP", "WEBP", "TIFF", "GIF")
_DECODER_FAILURES = (OSError, ValueError, SyntaxError, EOFError, TypeError, IndexError, struct.error)
_ROWS_AT_ONCE = 256
"""Of a deep image as floats, which for all of a large one would take gigabytes."""
_JPEG_END = b"\xff\xd9"
_ORIENTATION, _BITS_PER_SAMPLE = 0x0112, 0x0102


class Decoding(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """How files become pixels. A model keeps its training set's rules, so that prediction sees the same."""

    apply_exif: bool = True
    white_level: float | None = None
    """The value that becomes 255 in images of more than 8 bits. By default 65535 for integers and 1 for floats."""


class ImageHeader(NamedTuple):
    """What is known of an image without decoding it. The size is as stored, before any EXIF rotation."""

    height: int
    width: int
    orientation: int
    """EXIF's 1 (upright) to 8."""
    deep: bool
    """More than 8 bits a channel."""
    cut_short: bool
    """A JPEG that lacks its last bytes."""

    def size(self, apply_exif: bool) -> tuple[int, int]:
        """Height and width, as decoded."""
        return (self.width, self.height) if apply_exif and self.orientation >= 5 else (self.height, self.width)


class ImageTooLargeError(InputError):
    def __init__(self, file: str | Path | None, place: str | None = None) -> None:
        cause = f"the image is over the limit of {MAX_PIXELS // 10**6} megapixels"
        super().__init__(cause, "Cut it into tiles or scale it down.", file, place)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.file, self.place)


def is_junk(name: str) -> bool:
    """Whether a file or folder is one that operating systems and tools leave behind."""
    return name.startswith(".") or name.lower() in ("__macosx", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin")


def is_image_file(path: str | Path) -> bool:
    """By its name alone."""
    path = Path(path)
    return path.suffix.lower() in IMAGE_SUFFIXES and not is_junk(path.name) and "__MACOSX" not in path.parts


@contextmanager
def open_image(path: str | Path, content: bytes | None = None) -> Iterator[Image.Image]:
    """The file, or `content` that came from it, with every failure to open or decode it explained."""
    try:
        with Image.open(path if content is None else io.BytesIO(content), formats=_DECODERS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise ImageTooLargeError(path)
            yield image
    except Image.DecompressionBombError as error:
        raise ImageTooLargeError(path) from error
    except _DECODER_FAILURES as error:
        known = not isinstance(error, UnidentifiedImageError)
        reason = getattr(error, "strerror", None) or first_line(error) if known else "not JPEG, PNG, BMP, WebP or TIFF"
        raise InputError(f"cannot be read as an image ({reason})", "Restore or remove it.", path) from error


def read_image(path: str | Path, decoding: Decoding) -> Pixels:
    with open_image(path) as image:
        orientation = _orientation(image) if decoding.apply_exif else 1
        samples = _samples(image, path)
    try:
        return _upright(array_pixels(samples, decoding), orientation)
    except InputError as error:
        raise InputError(error.cause, error.remedy, path) from error


def read_reduced(path: str | Path, decoding: Decoding, size: tuple[int, int], factor: int) -> Pixels | None:
    """A JPEG of this height and width at a half, a quarter or an eighth of both. None for any other file."""
    with open_image(path) as image:
        orientation, (width, height) = _orientation(image) if decoding.apply_exif else 1, image.size
        if image.format != "JPEG" or image.mode not in ("RGB", "L") or height % factor or width % factor:
            return None
        if size == ((width, height) if orientation >= 5 else (height, width)):
            with suppress(ValueError):
                least = {"min_height": height // factor, "min_width": width // factor}
                return _upright(simplejpeg.decode_jpeg(Path(path).read_bytes(), **least), orientation)
    return None


def read_peak(path: str | Path) -> float:
    """The largest colour value in the file, before any scaling."""
    with open_image(path) as image:
        samples = np.atleast_3d(_samples(image, path))[..., :3]
    return float(samples[np.isfinite(samples)].max(initial=0))


def white_level_for(peak: float) -> float:
    """The least sensor depth that holds that value, so that 12-bit images are not nearly black."""
    return next((2.0**bits - 1 for bits in (1, 8, 10, 12, 14, 16) if peak <= 2**bits - 1), peak)


def read_header(path: str | Path) -> ImageHeader:
    """Also refuses a truncated file. Pixels are decoded only where the file does not end as its format should."""
    with open_image(path) as image:
        orientation, deep, cut_short = _orientation(image), _is_deep(image), False
        if not _ends_well(image, path):
            try:
                image.load()
            except OSError:
                _finish_jpeg(image, path)
                cut_short = True
        return ImageHeader(image.height, image.width, orientation, deep, cut_short)


def image_pixels(image: Image.Image, decoding: Decoding) -> Pixels:
    """An open Pillow image as RGB."""
    try:
        pixels = array_pixels(_converted(image), decoding)
    except _DECODER_FAILURES as error:
        name = getattr(image, "filename", None) or None
        raise InputError(f"the image cannot be decoded ({first_line(error)})", "Restore it.", name) from error
    return _upright(pixels, _orientation(image) if decoding.apply_exif else 1)


def array_pixels(array: NDArray[Any], decoding: Decoding) -> Pixels:
    """(H, W) or (H, W, 1 to 4) grey or RGB, with or without alpha, as RGB. Alpha is dropped."""
    if array.ndim not in (2, 3) or not array.size or (array.ndim == 3 and array.shape[2] > 4):
        raise InputError(
            f"an array of shape {array.shape} is not an image",
            "Pass (height, width) or (height, width, channels), with channels last and in RGB order.",
        )
    if array.dtype.kind not in "buif":
        raise InputError(f"an array of {array.dtype} is not an image", "Pass uint8, uint16 or floats from 0 to 1.")
    if array.shape[0] * array.shape[1] > MAX_PIXELS:
        raise ImageTooLargeError(None)
    colours = np.atleast_3d(array)
    colours = colours[..., :3] if colours.shape[2] >= 3 else colours[..., :1]
    if colours.dtype != np.uint8:
        colours = _to_eight_bits(colours, decoding)
    return np.ascontiguousarray(colours) if colours.shape[2] == 3 else colours.repeat(3, axis=2)


def encode_image(pixels: Pixels) -> bytes:
    """JPEG bytes."""
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "JPEG", quality=92)
    return buffer.getvalue()


def _to_eight_bits(colours: NDArray[Any], decoding: Decoding) -> Pixels:
    white = 1.0 if colours.dtype.kind == "b" else decoding.white_level
    if white is None:
        white = 1.0 if colours.dtype.kind == "f" else 65535.0
        # Such arrays are mostly 8-bit values in a wider type, which scaling would turn all white or all black.
        if colours.dtype.itemsize == 8 and colours.dtype.kind != "f":
            raise InputError(f"an array of {colours.dtype} has no known range", "Convert it to uint8 or uint16.")
        if colours.dtype.kind == "f" and np.nanmax(colours) > 2:
            cause = f"a float image should run from 0 to 1, but this one reaches {np.nanmax(colours):g}"
            raise InputError(cause, "Scale it, or convert it to uint8.")
    pixels = np.empty(colours.shape, np.uint8)
    for top in range(0, len(colours), _ROWS_AT_ONCE):
        rows = slice(top, top + _ROWS_AT_ONCE)
        scaled = np.nan_to_num(colours[rows].astype(np.float32) * np.float32(255 / white), copy=False)
        pixels[rows] = scaled.clip(0, 255).round()
    return pixels


def _samples(image: Image.Image, path: str | Path) -> NDArray[Any]:
    """Grey or RGB values at the file's own depth."""
    if image.format == "JPEG" and image.mode in ("RGB", "L"):
        # Pillow's pixels in a fraction of the time. It refuses any flaw, where OpenCV would print a line on every read.
        with suppress(ValueError):
            return np.asarray(simplejpeg.decode_jpeg(Path(path).read_bytes()))
    if image.mode in ("RGB", "RGBA") and _is_deep(image):
        import cv2  # Pillow keeps only the high byte of 16-bit colour.

        samples = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)
        if samples is None:
            raise OSError("its 16-bit data is damaged")
        return samples if samples.ndim == 2 else samples[..., 2::-1]
    try:
        return _converted(image)
    except OSError:
        return _finish_jpeg(image, path)


def _converted(image: Image.Image) -> NDArray[Any]:
    if image.mode in ("RGB", "RGBA", "L", "F") or image.mode.startswith("I"):
        return np.asarray(image)
    return np.asarray(image.convert("RGBA" if image.mode in ("P", "PA") else "RGB"))


def _finish_jpeg(image: Image.Image, path: str | Path) -> NDArray[Any]:
    """A JPEG that failed to load, if no more than part of its last row of blocks is missing."""
    if image.format in ("JPEG", "MPO"):
        with Image.open(io.BytesIO(Path(path).read_bytes() + _JPEG_END), formats=["JPEG"]) as finished:
            samples = np.asarray(finished)
            # The decoder fills what is missing with middle grey, which CMYK stores inverted.
            if not np.isin(samples[-1], (127, 128)).all():
                return _converted(finished)
    raise OSError("it is truncated or damaged")


def _ends_well(image: Image.Image, path: str | Path) -> bool:
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123 (a Path costs as much as the read)
        length = file.seek(0, os.SEEK_END)
        file.seek(max(0, length - 8))
        tail = file.read()
    if image.format == "TIFF":
        tags = image.getexif()
        starts, lengths = tags.get(273, tags.get(324, length)), tags.get(279, tags.get(325, 1))
        return bool(np.max(np.add(starts, lengths)) <= length)
    if image.format == "BMP":
        return length >= image.width * image.height * len(image.getbands())
    return image.format == "WEBP" or tail.endswith(_JPEG_END) or tail.startswith(b"IEND")


def _is_deep(image: Image.Image) -> bool:
    if image.format == "TIFF":
        return bool(np.max(image.getexif().get(_BITS_PER_SAMPLE, 1)) > 8)
    return image.format == "PNG" and any(";16" in str(tile.args) for tile in getattr(image, "tile", ()))


def _orientation(image: Image.Image) -> int:
    # Asking a PNG that has shown no EXIF so far would decode it, and a TIFF's decoder turns it upright by itself.
    if "exif" not in image.info or image.format == "TIFF":
        return 1
    try:
        orientation = image.getexif().get(_ORIENTATION, 1)
    except _DECODER_FAILURES:
        return 1
    return int(orientation) if orientation in range(1, 9) else 1


def _upright(pixels: Pixels, orientation: int) -> Pixels:
    if orientation >= 5:
        pixels = pixels.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        pixels = pixels[:, ::-1]
    if orientation in (3, 4, 7, 8):
        pixels = pixels[::-1]
    return np.ascontiguousarray(pixels)
