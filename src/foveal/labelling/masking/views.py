"""The crops of a large image in which a network with a fixed input can see its small objects."""

from collections.abc import Iterator

import numpy as np

from foveal.geometry.arrays import Bounds, Floats, Ints, Size
from foveal.geometry.boxes import box_areas, box_sides

_AMPLE_SHARE = 1 / 24
"""Of a view's side. An object that is smaller spans too few cells of SAM's mask."""
_LEAST_ZOOM, _MARGIN = 1.5, 0.03


def views_of(boxes: Floats, size: Size, side: int) -> Iterator[tuple[Bounds, Ints]]:
    """Few views, each with the rows of the (N, 4) boxes that it is for. None is smaller than the input's `side`.

    Each view costs a pass of the image encoder, so it takes all the boxes that lie well inside it.
    """
    limits, extents = np.array(size[::-1]), np.sqrt(box_areas(boxes))
    waiting = np.ones(len(boxes), bool)
    while waiting.any():
        smallest = np.flatnonzero(waiting)[extents[waiting].argmin()]
        wanted = max(side, extents[smallest] / _AMPLE_SHARE, 2 * box_sides(boxes)[smallest].max())
        sides = limits if _LEAST_ZOOM * wanted > limits.max() else np.minimum(limits, round(wanted))
        margin = _MARGIN * sides.min()
        padded = np.hstack([boxes[:, :2] - margin, boxes[:, 2:] + margin]).clip(0, np.tile(limits, 2))
        # Of the windows that hold that box at one of 5 x 5 places, the one that holds the most others.
        first, last = np.ceil(padded[smallest, 2:]) - sides, np.floor(padded[smallest, :2])
        xs, ys = np.linspace(first, last, 5).round().clip(0, limits - sides).astype(np.int64).T
        corners = np.array([(x, y) for x in xs for y in ys])[:, None]
        held = ((padded[:, :2] >= corners) & (padded[:, 2:] <= corners + sides)).all(axis=2) & waiting
        held[:, smallest] = True
        best = held.sum(axis=1).argmax()
        (left, top), (width, height) = corners[best, 0].tolist(), sides.tolist()
        yield (left, top, left + width, top + height), np.flatnonzero(held[best])
        waiting &= ~held[best]
