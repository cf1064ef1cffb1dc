"""How an image becomes a network's input, and how boxes find their way back."""

from typing import Literal

import cv2
import msgspec
import numpy as np
from PIL import Image

from foveal.geometry.arrays import Floats, Pixels
from foveal.geometry.boxes import clip_boxes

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

    def restoring_scale(self, height: int, width: int) -> Floats:
        """(4,) the factors that take a box from the input's pixels to those of the original image."""
        fitted_height, fitted_width = self.fitted_size(height, width)
        return np.array([width / fitted_width, height / fitted_height] * 2, np.float32)

    def restore_boxes(self, boxes: Floats, height: int, width: int) -> Floats:
        """(N, 4) boxes in the input's pixels, moved to those of the original image and clipped to it."""
        return clip_boxes(boxes * self.restoring_scale(height, width), (0, 0, width, height))


def shrink_for_sampling(image: Pixels, scale: float) -> Pixels:
    """Halve an image that is about to be scaled until bilinear sampling would skip no pixel, and so not alias."""
    while scale < 0.5 and min(image.shape[:2]) >= 2:
        half = (image.shape[1] // 2, image.shape[0] // 2)
        image, scale = np.asarray(cv2.resize(image, half, interpolation=cv2.INTER_LINEAR), np.uint8), scale * 2
    return image


def resize(image: Pixels, height: int, width: int) -> Pixels:
    image = shrink_for_sampling(image, max(height / image.shape[0], width / image.shape[1]))
    return np.asarray(cv2.resize(image, (width, height), interpolation=cv2.INTER_LINEAR), np.uint8)
