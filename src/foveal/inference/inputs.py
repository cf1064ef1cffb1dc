"""What a program may pass as an image."""

import io
import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from PIL.TiffImagePlugin import TiffImageFile

from foveal.core.decoding import Decoding
from foveal.core.errors import InputError
from foveal.core.instances import Frame
from foveal.geometry.arrays import Pixels
from foveal.media.images import array_pixels, image_pixels, read_image
from foveal.media.live.addresses import is_live
from foveal.media.video import is_video_file

ImageLike: TypeAlias = str | os.PathLike[str] | bytes | BinaryIO | Image.Image | NDArray[Any]
_ENCODED = (bytes, bytearray, memoryview, io.BufferedIOBase)


def is_one_image(images: object) -> bool:
    """Several of the things that stand for one image can be iterated over."""
    return isinstance(images, (str, np.ndarray, *_ENCODED)) or not isinstance(images, Iterable)


def open_images(
    images: Any, decoding: Decoding, on_error: Callable[[InputError], None] | None = None, bgr: bool = False
) -> Iterator[tuple[Frame, Pixels]]:
    """One image or several, each decoded when its turn comes. With `on_error`, an unreadable one is skipped."""
    warned: set[str] = set()

    def attempt(image: ImageLike) -> tuple[Frame, Pixels] | None:
        try:
            return _open(image, decoding, warned, bgr)
        except InputError as error:
            if on_error is None:
                raise
            on_error(error)
            return None

    # A generator would keep a large image in memory while its objects are used.
    return filter(None, map(attempt, [images] if is_one_image(images) else images))


def frame_of_file(file: Path, pixels: Pixels, decoding: Decoding) -> Frame:
    """It does not keep the pixels."""
    return Frame(pixels.shape[1], pixels.shape[0], file, partial(read_image, decoding=decoding))


def _open(image: ImageLike, decoding: Decoding, warned: set[str], bgr: bool) -> tuple[Frame, Pixels]:
    if isinstance(image, str | os.PathLike):
        if is_live(image):
            raise InputError("a camera or a stream is not an image", "Go through its frames with `model.stream`.")
        if is_video_file(Path(image)):
            raise InputError("is a video", "Go through its frames with `model.stream(path)`.", image)
        pixels = read_image(path := Path(image).expanduser(), decoding, warned=warned)
        return frame_of_file(path, pixels, decoding), pixels
    if isinstance(image, _ENCODED):
        content = image.read() if isinstance(image, io.BufferedIOBase) else bytes(image)
        pixels = read_image("the bytes given", decoding, content, warned)
    elif isinstance(image, TiffImageFile) and image.tile and image.filename and not image.tell():
        pixels = read_image(os.fsdecode(image.filename), decoding, warned=warned)  # Pillow misreads many TIFFs.
    elif isinstance(image, Image.Image):
        pixels = image_pixels(image, decoding)
    elif isinstance(image, np.ndarray):
        pixels = array_pixels(image, decoding)
        pixels = np.ascontiguousarray(pixels[..., ::-1]) if bgr else pixels
    else:
        remedy = "Pass a path, a file's bytes, a Pillow image or an RGB array."
        raise InputError(f"a value of the type {type(image).__name__} is not an image", remedy)
    return Frame(pixels.shape[1], pixels.shape[0], pixels), pixels
