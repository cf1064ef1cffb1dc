"""Samples of any depth and orientation as upright 8-bit RGB."""

import math
from collections.abc import Iterable
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from foveal.core.errors import InputError
from foveal.geometry.arrays import Pixels
from foveal.media.images.headers import MAX_PIXELS, ImageTooLargeError

DEEP_IMAGES_SAMPLED = 16
"""How many images of more than 8 bits are read to choose a white level."""
_NOISE = 0.1
_ROWS_AT_ONCE = 256
"""Of a deep image as floats, which for all of a large one would take gigabytes."""


class Decoding(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """How files become pixels. A model keeps its training set's rules, so that prediction sees the same."""

    apply_exif: bool = True
    white_level: float | None = None
    """The value that becomes 255 in images of more than 8 bits. By default 65535 for integers and 1 for floats."""
    black_level: float = 0.0
    """The value that becomes 0 in those images."""

    def holding(self, ranges: Iterable[tuple[float, float]]) -> "Decoding":
        """With levels for images of these least and largest values. A few or slightly negative values are noise."""
        lows, peaks = zip((0.0, 0.0), *ranges, strict=True)
        black = float(math.floor(min(lows))) if min(lows) < -_NOISE * max(peaks) else 0.0
        return msgspec.structs.replace(self, black_level=black, white_level=_white_level_for(max(peaks)))

    def scaling(self) -> str:
        return f"values from {self.black_level:g} to {self.white_level:g} become 0 to 255"


def _white_level_for(peak: float) -> float:
    """The least sensor depth that holds that value, so that 12-bit images are not nearly black."""
    if 1 < peak < 32:  # Such as reflectances a little over 1.
        return float(math.ceil(peak))
    return next((2.0**bits - 1 for bits in (1, 8, 10, 12, 14, 16) if peak <= 2**bits - 1), peak)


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
