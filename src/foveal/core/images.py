"""Image files in and out. Pixels are 8-bit RGB everywhere else."""

import io
from pathlib import Path

import msgspec
import numpy as np
from PIL import Image, ImageOps

from foveal.core.arrays import Pixels
from foveal.core.errors import InputError, first_line

IMAGE_SUFFIXES = frozenset({".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff"})


class Decoding(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """How files become pixels. A model keeps its training set's rules, so that prediction sees the same."""

    apply_exif: bool = True


def image_pixels(image: Image.Image, decoding: Decoding) -> Pixels:
    """An open Pillow image as RGB."""
    if decoding.apply_exif:
        image = ImageOps.exif_transpose(image)
    return np.asarray(image.convert("RGB"))


def read_image(path: Path, decoding: Decoding) -> Pixels:
    try:
        with Image.open(path) as image:
            return image_pixels(image, decoding)
    except OSError as error:
        raise InputError(f"cannot be read as an image ({first_line(error)})", "Restore or remove it.", path) from error


def encode_image(pixels: Pixels) -> bytes:
    """JPEG bytes."""
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "JPEG", quality=92)
    return buffer.getvalue()
