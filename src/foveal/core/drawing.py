"""Pictures of objects on their images."""

import math
from collections.abc import Sequence
from functools import cache

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from foveal.core.instances import Instances
from foveal.geometry.arrays import Pixels
from foveal.geometry.boxes import box_sides

# Okabe and Ito's colours, which colour-blind readers can tell apart, then Paul Tol's light ones.
_PALETTE = (
    *((230, 159, 0), (86, 180, 233), (0, 158, 115), (240, 228, 66), (213, 94, 0), (204, 121, 167), (0, 114, 178)),
    *((153, 221, 255), (238, 136, 102), (187, 204, 51), (255, 170, 187), (68, 187, 153)),
)
# Pillow's own font is the fallback; it has only Latin letters.
_SYSTEM_FONTS = ("DejaVuSans.ttf", "Arial Unicode.ttf", "arial.ttf")
_ROWS_AT_ONCE = 1024
"""Pillow makes two copies of what it hands to NumPy."""


@cache
def _font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    for name in _SYSTEM_FONTS:
        try:
            return ImageFont.truetype(name, size)
        except OSError:
            continue
    return ImageFont.load_default(size)


def colour_of(index: int) -> tuple[int, int, int]:
    return _PALETTE[index % len(_PALETTE)]


def draw_instances(image: Pixels, objects: Instances) -> Pixels:
    """A copy of the image with each object's geometries, name and score, coloured by class.

    An object on a track has that track's id in place of its score, and its colour. Ignore regions are hatched.
    """
    height, width = image.shape[:2]
    regions, objects = objects.regions, objects.without_crowds()
    colours = [colour_of(index) for index in np.where(objects.tracks < 0, objects.classes, objects.tracks).tolist()]
    pixels, side = image.copy(), _lettering_side(objects, max(height, width))
    for left, top, right, bottom in regions.clip(0).round().astype(int).tolist():
        _hatch(pixels[top:bottom, left:right], max(1, round(side / 800)))
    for geometry in reversed(objects.geometries):
        geometry.draw(objects.column(geometry), pixels, colours, side / 800)
    canvas = Image.fromarray(pixels)
    pen = ImageDraw.Draw(canvas)
    font = _font(max(9, side // 55))
    scores = [""] * len(objects) if objects.scores is None else [f" {score:.2f}" for score in objects.scores]
    captions = [
        " ".join(name.split()) + (score if track < 0 else f" #{track}")
        for name, score, track in zip(objects.names.tolist(), scores, objects.tracks.tolist(), strict=True)
    ]
    # Predictions come by falling confidence, and the first should end up on top.
    for (left, top, *_), caption, colour in reversed(list(zip(objects.boxes.tolist(), captions, colours, strict=True))):
        _, _, text_width, text_height = pen.textbbox((0, 0), caption, font)
        x, y = max(0, min(left, width - text_width - 4)), max(0, top - text_height - 2)
        pen.rectangle((x, y, x + text_width + 3, y + text_height + 1), fill=colour)
        pen.text((x + 2, y), caption, fill="black", font=font)
    for top in range(0, height, _ROWS_AT_ONCE):
        pixels[top : top + _ROWS_AT_ONCE] = np.asarray(canvas.crop((0, top, width, min(height, top + _ROWS_AT_ONCE))))
    return pixels


def _lettering_side(objects: Instances, long_side: int) -> int:
    """Lines and text grow with the image, unless they would bury its objects."""
    are_tiny = len(objects) and np.median(box_sides(objects.boxes).max(axis=1)) < long_side / 80
    return min(long_side, 640) if are_tiny else long_side


def _hatch(region: Pixels, line: int) -> None:
    """In black and white, which show on any ground and are no class's colours."""
    for row, pixels in enumerate(region):
        stripes = (row + np.arange(len(pixels))) // line % 10
        pixels[stripes == 0], pixels[stripes == 1] = 255, 0
    region[:line] = region[-line:] = region[:, :line] = region[:, -line:] = 255


def contact_sheet(pictures: Sequence[Pixels], columns: int | None = None, gap: int = 4) -> Pixels:
    """Pictures in a grid, each at the top left of a cell as large as the largest."""
    columns = columns or math.ceil(math.sqrt(len(pictures)))
    cell_height = max(picture.shape[0] for picture in pictures) + gap
    cell_width = max(picture.shape[1] for picture in pictures) + gap
    rows = math.ceil(len(pictures) / columns)
    sheet = np.full((rows * cell_height - gap, columns * cell_width - gap, 3), 255, np.uint8)
    for index, picture in enumerate(pictures):
        top, left = index // columns * cell_height, index % columns * cell_width
        sheet[top : top + picture.shape[0], left : left + picture.shape[1]] = picture
    return sheet
