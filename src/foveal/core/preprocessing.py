"""How an image becomes a network's input, and how objects find their way back."""

import math
from typing import Literal

import cv2
import msgspec
import numpy as np
from PIL import Image

from foveal.geometry.arrays import Pixels
from foveal.geometry.warps import Warp, outwards, shift, warp_pixels, zoom

PADDING = 114
IMAGENET_MEAN = (123.675, 116.28, 103.53)
IMAGENET_STD = (58.395, 57.12, 57.375)


class Preparation(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Resize to `size`, order the channels, then (pixel - mean) / std with pixels in 0 to 255."""

    size: tuple[int, int] = (640, 640)
    """Height and width."""
    fit: Literal["letterbox", "stretch", "within"] = "letterbox"
    """A letterbox keeps the aspect ratio, puts the image at the top left and pads with grey.

    `within` is DETR's: `size` bounds the shorter and the longer side, nothing is padded, and so inputs vary in size.
    """
    multiple: int = 1
    """The sides of a `within` input are rounded down to a multiple of this."""
    channels: Literal["rgb", "bgr"] = "rgb"
    mean: tuple[float, float, float] = (0.0, 0.0, 0.0)
    """In the order of `channels`, like `std`."""
    std: tuple[float, float, float] = (255.0, 255.0, 255.0)

    def fitted_size(self, height: int, width: int) -> tuple[int, int]:
        """The height and width that an image takes up in the input."""
        if self.fit == "stretch":
            return self.size
        if self.fit == "within":
            ratio = min(min(self.size) / min(height, width), max(self.size) / max(height, width))
            sides = round(min(height, width) * ratio), int(max(height, width) * ratio + 1e-6)
            short, long = (max(1, side // self.multiple) * self.multiple for side in sides)
            return (short, long) if height <= width else (long, short)
        ratio = min(self.size[0] / height, self.size[1] / width)
        return max(1, int(height * ratio + 1e-6)), max(1, int(width * ratio + 1e-6))

    def prepare(self, image: Pixels) -> Pixels:
        """The resized and padded image, still 8-bit RGB: normalising happens on the model's device."""
        height, width = self.fitted_size(*image.shape[:2])
        if self.fit == "within":
            return np.array(Image.fromarray(image).resize((width, height), Image.Resampling.BILINEAR))
        canvas = np.full((*self.size, 3), PADDING, np.uint8)
        canvas[:height, :width] = resize(image, height, width)
        return canvas

    def restoring(self, height: int, width: int) -> Warp:
        """From the input's pixels to those of the original image, with its factors in float32 like the boxes."""
        fitted = self.fitted_size(height, width)
        return Warp.restoring(zoom(width / fitted[1], height / fitted[0]).astype(np.float32), fitted, (height, width))


def shrink_for_sampling(image: Pixels, scale: float) -> Pixels:
    """Halve an image that is about to be scaled until bilinear sampling would skip no pixel, and so not alias."""
    while scale < 0.5 and min(image.shape[:2]) >= 2:
        half = (image.shape[1] // 2, image.shape[0] // 2)
        image, scale = np.asarray(cv2.resize(image, half, interpolation=cv2.INTER_LINEAR), np.uint8), scale * 2
    return image


def resize(image: Pixels, height: int, width: int) -> Pixels:
    image = shrink_for_sampling(image, max(height / image.shape[0], width / image.shape[1]))
    return np.asarray(cv2.resize(image, (width, height), interpolation=cv2.INTER_LINEAR), np.uint8)


def halvings(warp: Warp) -> int:
    """How often the warp's source can be halved before it is painted, with no loss."""
    (a, b, _), (c, d, _), _ = warp.matrix.tolist()
    return max(0, math.ceil(-math.log2(max(math.hypot(a, c), math.hypot(b, d)))) - 1)


def paint(source: Pixels, warp: Warp, canvas: Pixels) -> None:
    """Takes the window straight to its place on the canvas. The source may have been shrunk already."""
    if source.shape[:2] != warp.source_size:
        down, across = source.shape[0] / warp.source_size[0], source.shape[1] / warp.source_size[1]
        window = warp.window[0] * across, warp.window[1] * down, warp.window[2] * across, warp.window[3] * down
        warp = Warp(warp.matrix @ zoom(1 / across, 1 / down), window, source.shape[:2], warp.size)
    if not warp.bounds:
        return
    (left, top, right, bottom), (x1, y1, x2, y2) = warp.bounds, outwards(warp.window)
    shown = source[y1:y2, x1:x2]
    shrunk = shrink_for_sampling(shown, 0.5 ** (halvings(warp) + 1))
    regrown = np.array([[shown.shape[1] / shrunk.shape[1], 0, x1], [0, len(shown) / len(shrunk), y1], [0, 0, 1]])
    # An upright window fills its bounds to the last pixel; a slanted one must leave the corners as they are.
    warp_pixels(shrunk, shift(-left, -top) @ warp.matrix @ regrown, canvas[top:bottom, left:right], fill=warp.upright)
