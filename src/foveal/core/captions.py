"""Captions on a picture, which give way to each other and to the objects."""

from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from foveal.geometry.arrays import Bounds, Colour, Floats, Pixels, Window
from foveal.geometry.boxes import box_areas, box_intersections

# Pillow's own font is the fallback; it has only Latin letters.
_SYSTEM_FONTS = ("DejaVuSans.ttf", "Arial Unicode.ttf", "arial.ttf")
_MOST_HIDDEN = 0.2
"""The share of an object's box that a caption may cover."""
_MOST_CAPTIONS = 200


class Caption(NamedTuple):
    texts: tuple[str, ...]
    """The whole text, then shorter ones."""
    box: Window
    """That of the object which it names."""
    colour: Colour
    is_needed: bool = False
    """Whether it is shown even if it covers something."""


def paint_captions(pixels: Pixels, captions: Sequence[Caption], size: int, *, thins_out: bool = False) -> None:
    """In place. With `thins_out`, where most find no room only the needed ones stay, since a few more are clutter."""
    placed = list(_placed(captions, size, *pixels.shape[:2]))
    is_dense = thins_out and len(placed) < len(captions) / 2
    for caption, label, spot in placed:
        if caption.is_needed or not is_dense:
            _paint(pixels, label, spot, caption.colour)


def _placed(
    captions: Sequence[Caption], size: int, height: int, width: int
) -> Iterator[tuple[Caption, Floats, Bounds]]:
    """Each in turn takes the first free spot at its box, with a shorter text if need be, or is left out."""
    objects = np.array([caption.box for caption in captions]).reshape(-1, 4)
    allowances, taken = _MOST_HIDDEN * box_areas(objects), np.zeros((0, 4))
    for caption in sorted(captions, key=lambda caption: not caption.is_needed)[:_MOST_CAPTIONS]:
        labels, corners = zip(*_spots(caption, size, height, width), strict=True)
        spots = np.array(corners)
        is_apart = ~box_intersections(spots, taken).any(axis=1)
        is_free = is_apart & (box_intersections(spots, objects) <= allowances).all(axis=1)
        if is_free.any() or caption.is_needed:
            best = int((is_free if is_free.any() else is_apart).argmax())
            taken = np.concatenate([taken, spots[best : best + 1]])
            yield caption, labels[best], corners[best]


def _spots(caption: Caption, size: int, height: int, width: int) -> Iterator[tuple[Floats, Bounds]]:
    """Each text above its box, inside it and below it, kept within the picture."""
    left, top, _, bottom = map(round, caption.box)
    for text in caption.texts:
        label = _label(" ".join(text.split()), size)[:height, :width]
        rows, columns = label.shape
        x = max(0, min(left, width - columns))
        for wanted in (top - rows, top, bottom):
            y = max(0, min(wanted, height - rows))
            yield label, (x, y, x + columns, y + rows)


def _paint(pixels: Pixels, label: Floats, spot: Bounds, colour: Colour) -> None:
    left, top, right, bottom = spot
    pixels[top:bottom, left:right] = label[..., None] * colour


@lru_cache(256)
def _label(text: str, size: int) -> Floats:
    """(H, W) 0 where there is ink, and 1 on the ground."""
    font = _font(size)
    _, _, width, height = font.getbbox(text)
    canvas = Image.new("L", (int(width) + 4, max(int(height), size) + 2), 255)
    ImageDraw.Draw(canvas).text((2, 0), text, fill=0, font=font)
    return np.asarray(canvas, np.float32) / 255


@cache
def _font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    for name in _SYSTEM_FONTS:
        try:
            return ImageFont.truetype(name, size)
        except OSError:
            continue
    return ImageFont.load_default(size)
