"""Pictures of objects on their images."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from foveal.core.captions import Caption, paint_captions
from foveal.core.instances import Instances
from foveal.geometry import BOXES, MASKS, ROTATED_BOXES, Geometry
from foveal.geometry.arrays import Bools, Colour, Column, Floats, Ints, Pixels
from foveal.geometry.boxes import box_sides
from foveal.geometry.rotated import corners_of
from foveal.geometry.strokes import draw_line

# Okabe and Ito's colours, which colour-blind readers can tell apart, then Paul Tol's light ones.
PALETTE = (
    *((230, 159, 0), (86, 180, 233), (0, 158, 115), (240, 228, 66), (213, 94, 0), (204, 121, 167), (0, 114, 178)),
    *((153, 221, 255), (238, 136, 102), (187, 204, 51), (255, 170, 187), (68, 187, 153)),
)
_MOST_COLOURED_APART = 2000


def colour_of(index: int) -> Colour:
    return PALETTE[index % len(PALETTE)]


def draw_instances(image: Pixels, objects: Instances, *, fill: bool = True, captions: bool = True) -> Pixels:
    """A copy of the image with each object's geometries, name and score. Ignore regions are hatched.

    Each object has a colour of its own. Where there are several classes, its box and caption have its class's instead.
    An object on a track has that track's colour throughout, and its id in place of its score.
    """
    regions, objects = objects.regions, objects.without_crowds()
    pixels, side = image.copy(), _lettering_side(objects, max(image.shape[:2]))
    for left, top, right, bottom in regions.clip(0).round().astype(int).tolist():
        _hatch(pixels[top:bottom, left:right], max(1, round(side / 800)))
    own = _own_colours(objects)
    shared = np.where(objects.tracks < 0, objects.classes, own) if _has_classes(objects) else own
    for geometry in reversed(objects.geometries):
        shown = _needs_box(objects) if geometry == BOXES else np.ones(len(objects), bool)
        colours = [colour_of(index) for index in (own if geometry == MASKS else shared)[shown].tolist()]
        paint = partial(_outline, geometry) if geometry == MASKS and not fill else geometry.draw
        paint(objects.column(geometry)[shown], pixels, colours, side / 800)
    if captions:
        paint_captions(pixels, _captions(objects, shared), max(9, side // 55), thins_out=objects.track_ids is None)
    return pixels


def _has_classes(objects: Instances) -> bool:
    return objects.class_map is None or len(objects.class_map) > 1


def _own_colours(objects: Instances) -> Ints:
    """(N,) indices into the palette. Each object takes the colour that was last used farthest from it.

    In a video they would flicker, so there an object that is on no track has its class's.
    """
    colours: Ints = np.arange(len(objects))
    if objects.frame and objects.frame.number:
        colours = objects.classes
    elif len(PALETTE) < len(objects) <= _MOST_COLOURED_APART:
        x, y = (objects.boxes[:, :2] + objects.boxes[:, 2:]).T
        nearest = np.full((len(PALETTE), len(objects)), np.inf)
        for index in range(len(objects)):
            colour = colours[index] = nearest[:, index].argmax()
            nearest[colour] = np.fmin(nearest[colour], np.hypot(x - x[index], y - y[index]))
    return np.where(objects.tracks < 0, colours, objects.tracks)


def _needs_box(objects: Instances) -> Bools:
    """A rotated box stands for the upright one, and so does a mask, unless the box's colour tells the class."""
    masked = MASKS.present(objects.column(MASKS)) & ((objects.tracks >= 0) | (not _has_classes(objects)))
    return ~(masked | ROTATED_BOXES.present(objects.column(ROTATED_BOXES)))


def _outline(geometry: Geometry, column: Column, pixels: Pixels, colours: Sequence[Colour], line: float) -> None:
    for entry, colour in zip(column, colours, strict=True):
        for ring in geometry.rings(entry, (pixels.shape[0], pixels.shape[1])):
            draw_line(pixels, ring, colour, line, closed=True)


def _captions(objects: Instances, colours: Ints) -> list[Caption]:
    """The first object of each class always has one, which is then the key to that class's colour."""
    firsts, captions = set(np.unique(objects.classes, return_index=True)[1].tolist()), []
    anchors = _anchors(objects)
    for index, (name, track) in enumerate(zip(objects.names.tolist(), objects.tracks.tolist(), strict=True)):
        texts = [name] if objects.scores is None else [f"{name} {objects.scores[index]:.2f}", name]
        texts = [f"{name} #{track}", f"#{track}"] if track >= 0 else texts
        box = np.nan_to_num(anchors[index]).clip(-1e6, 1e6).tolist()
        captions.append(Caption(tuple(texts), tuple(box), colour_of(colours[index]), index in firsts))
    return captions


def _anchors(objects: Instances) -> Floats:
    """(N, 4) the boxes at which captions go. A rotated box's is its top corner, as its bounds' may be far away."""
    corners = corners_of(turned := objects.column(ROTATED_BOXES))
    tops = corners[np.arange(len(corners)), (corners @ np.array([0.1, 1])).argmin(axis=1)]
    return np.where(ROTATED_BOXES.present(turned)[:, None], np.tile(tops, 2), objects.boxes)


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
