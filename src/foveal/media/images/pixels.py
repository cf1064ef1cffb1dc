"""Samples of any depth and orientation as upright 8-bit RGB."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from foveal.core.decoding import Decoding
from foveal.core.errors import InputError
from foveal.geometry.arrays import Pixels
from foveal.media.images.headers import MAX_PIXELS, ImageTooLargeError

DEEP_IMAGES_SAMPLED = 16
"""How many images of more than 8 bits are read to choose a white level."""
_ROWS_AT_ONCE = 256
"""Of a deep image as floats, which for all of a large one would take gigabytes."""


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


def upright(pixels: NDArray[Any], orientation: int) -> NDArray[Any]:
    if orientation >= 5:
        pixels = pixels.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        pixels = pixels[:, ::-1]
    if orientation in (3, 4, 7, 8):
        pixels = pixels[::-1]
    return np.ascontiguousarray(pixels)


def _to_eight_bits(colours: NDArray[Any], decoding: Decoding) -> Pixels:
    black, white = (0.0, 1.0) if colours.dtype.kind == "b" else (decoding.black_level, decoding.white_level)
    # Beside 16-bit images, floats from 0 to 1 would be all black.
    if white and white >= 255 and colours.dtype.kind == "f" and 0 < np.nanmax(colours) <= 1:
        black, white = 0.0, 1.0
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
        scaled = np.subtract(colours[rows], black, dtype=np.float32) * np.float32(255 / (white - black))
        np.nan_to_num(scaled, copy=False)
        pixels[rows] = scaled.clip(0, 255).round()
    return pixels
