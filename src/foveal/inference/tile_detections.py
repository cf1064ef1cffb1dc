"""What the views of a tiled image saw, in the image's pixels, and which sightings could be of one object."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from foveal.core.instances import Instances
from foveal.core.tiles import OVERLAP, TileGrid
from foveal.geometry.arrays import Bools, Floats, Ints
from foveal.geometry.boxes import box_intersections, box_ious, box_sides, clip_boxes
from foveal.geometry.spans import Spans

_SAME_IOU = 0.5
_TILE_MARGIN, _BOX_MARGIN = 0.005, 0.04
"""A box counts as cut if it ends within these shares of the tile's side and of its own, together, from a seam."""
_LEAST_DISTANT = 0.8 * OVERLAP
"""Of a tile's side. Some tile has all of a smaller object, and shows it better than the whole view."""
_INWARDS = np.array([1, 1, -1, -1])


class Link(NamedTuple):
    first: int
    second: int
    overlap: float


class TileDetections:
    """N sightings, view by view, with the whole view last. One that a seam cuts is a piece.

    Left out at once are a piece that the next tile sees all of, and what the whole view saw of small objects.
    """

    def __init__(self, grid: TileGrid, tiles: Sequence[Instances], whole: Instances) -> None:
        self.grid, self.whole_view = grid, len(tiles)
        self._windows = np.vstack([grid.windows, [0, 0, grid.width, grid.height]])
        scale = np.array([grid.width / grid.whole_size[1], grid.height / grid.whole_size[0]] * 2)
        whole = whole.replace(boxes=clip_boxes(whole.boxes * scale, (0, 0, grid.width, grid.height)))
        whole = whole[box_sides(whole.boxes).max(axis=1) >= _LEAST_DISTANT * grid.tile]
        views = [
            *(self._placed(objects, view) for view, objects in enumerate(tiles)),
            (whole, np.zeros((len(whole), 4), bool)),
        ]
        counts = [len(objects) for objects, _ in views]
        self._offsets = np.cumsum([0, *counts])
        self.objects = Instances.concatenate([objects for objects, _ in views])
        """Their masks are still in their views' pixels."""
        self.views: Ints = np.arange(len(views)).repeat(counts)
        self.cut: Bools = np.concatenate([cut for _, cut in views])
        """(N, 4) the sides on which each is."""
        self.is_piece: Bools = np.asarray(self.cut.any(axis=1))
        self._masks: dict[int, Spans] = {}

    def mask(self, index: int) -> Spans:
        assert self.objects.masks is not None
        own = self.objects.masks[index]
        return Spans.of(own).placed((own.height, own.width), self._windows[self.views[index]].tolist())

    def links(self) -> Iterator[Link]:
        """Only views that overlap are compared, so the work grows with the number of tiles, not with its square."""
        for views in (*self.grid.overlapping(), *((view, self.whole_view) for view in range(self.whole_view))):
            windows = self._windows[list(views)]
            shared = (*windows[:, :2].max(axis=0).tolist(), *windows[:, 2:].min(axis=0).tolist())
            first, second = (self._reaching(view, shared) for view in views)
            if len(first) and len(second):
                yield from self._links_between(first, second, shared)

    def _placed(self, objects: Instances, view: int) -> tuple[Instances, Bools]:
        window, core = self._windows[view], self.grid.cores[view]
        boxes = objects.boxes + window[[0, 1, 0, 1]]
        margins = _TILE_MARGIN * self.grid.tile + _BOX_MARGIN * np.tile(box_sides(boxes), 2)
        cut = (window != self._windows[-1]) & ((boxes - window) * _INWARDS < margins)
        # Twice the margin, so that two tiles which disagree a little do not each leave an object to the other.
        seen_next_door = (core - boxes[:, [2, 3, 0, 1]]) * _INWARDS > 2 * margins
        kept = ~(cut & seen_next_door).any(axis=1)
        return objects.replace(boxes=boxes)[kept], cut[kept]

    def _reaching(self, view: int, window: tuple[int, int, int, int]) -> Ints:
        start, stop = self._offsets[view : view + 2]
        inside: Ints = start + np.flatnonzero(box_intersections(self.objects.boxes[start:stop], np.array([window])))
        return inside

    def _links_between(self, first: Ints, second: Ints, shared: tuple[int, int, int, int]) -> Iterator[Link]:
        """A piece is compared only where both views can see, and by its mask if it has one."""
        boxes, classes = self.objects.boxes, self.objects.classes
        partial = self.is_piece[first, None] | self.is_piece[second]
        overlaps: Floats = box_ious(boxes[first], boxes[second])
        if partial.any():
            overlaps[partial] = box_ious(clip_boxes(boxes[first], shared), clip_boxes(boxes[second], shared))[partial]
        overlaps[classes[first, None] != classes[second]] = 0
        if self.objects.masks is not None:
            for row, column in np.argwhere(partial & (overlaps > 0)).tolist():
                one, other = (self._kept_mask(index).within(shared) for index in (first[row], second[column]))
                overlaps[row, column] = one.iou(other)
        rows, columns = np.nonzero(overlaps >= _SAME_IOU)
        return map(Link, first[rows].tolist(), second[columns].tolist(), overlaps[rows, columns].tolist())

    def _kept_mask(self, index: int) -> Spans:
        if index not in self._masks:
            self._masks[index] = self.mask(index)
        return self._masks[index]
