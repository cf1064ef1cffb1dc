"""Makes one object of each group of detections that the views of a tiled image have of it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from foveal.core.instances import Instances
from foveal.core.tiles import OVERLAP, TileGrid
from foveal.geometry import BOXES
from foveal.geometry.arrays import Bools, Bounds, Floats, Ints
from foveal.geometry.boxes import box_areas, box_intersections, box_ious, box_sides, clip_boxes
from foveal.geometry.rotated import rotated_ious
from foveal.geometry.warps import Warp, shift, zoom

_SAME_IOU = 0.5
_NEIGHBOURS_IOU = 0.1
"""Slanted neighbours have much the same upright box, but rotated ones that overlap less than this."""
_TILE_MARGIN, _BOX_MARGIN = 0.005, 0.04
"""A box counts as cut if it ends within these shares of the tile's side and of its own, together, from a seam."""
_LEAST_DISTANT = 0.8 * OVERLAP
"""Of a tile's side. Some tile has all of a smaller object, and shows it better than the whole view."""
_INWARDS = np.array([1, 1, -1, -1])
CREDIBLE = 1 / 3
"""A detection with under this share of an object's score does not shape it, hide it, or join it to another."""
_COMPLETE_IOU = 0.8
"""Pieces are finer than the whole view, and take its place if together they match it this well."""
_INSIDE = 0.8
_Link = tuple[int, int, float]
"""Two detections that could be of one object, and their IoU."""


class TileDetections:
    """N detections, view by view, with the whole view last. One that a seam cuts is a piece.

    Left out at once are a piece that the next tile sees all of, and what the whole view saw of small objects.
    """

    def __init__(self, grid: TileGrid, tiles: Sequence[Instances], whole: Instances) -> None:
        self.grid, self.whole_view = grid, len(tiles)
        self._windows = np.vstack([grid.windows, [0, 0, grid.width, grid.height]])
        scale = zoom(grid.width / grid.whole_size[1], grid.height / grid.whole_size[0])
        whole = whole.warp(Warp.restoring(scale, grid.whole_size, (grid.height, grid.width)))
        whole = whole[box_sides(whole.boxes).max(axis=1) >= _LEAST_DISTANT * grid.tile]
        views = [self._placed(objects, view) for view, objects in enumerate(tiles)]
        views.append((whole, np.zeros((len(whole), 4), bool)))
        counts = [len(objects) for objects, _ in views]
        self._offsets = np.cumsum([0, *counts])
        self.objects = Instances.concatenate([objects for objects, _ in views])
        self._columns = [(geometry, self.objects.column(geometry)) for geometry in reversed(self.objects.geometries)]
        self.views: Ints = np.arange(len(views)).repeat(counts)
        self.cut: Bools = np.concatenate([cut for _, cut in views])
        """(N, 4) the sides on which each is."""
        self.is_piece: Bools = np.asarray(self.cut.any(axis=1))

    def overlap(self, first: list[int], second: list[int], window: Bounds) -> float:
        """The IoU within a window of two sets of pieces, by the finest geometry that can tell."""
        ious = (geometry.overlap(column[first], column[second], window) for geometry, column in self._columns)
        return next(iou for iou in ious if iou is not None)

    def links(self) -> Iterator[_Link]:
        """Only views that overlap are compared, so the work grows with the number of tiles, not with its square."""
        for views in (*self.grid.overlapping(), *((view, self.whole_view) for view in range(self.whole_view))):
            windows = self._windows[list(views)]
            shared = (*windows[:, :2].max(axis=0).tolist(), *windows[:, 2:].min(axis=0).tolist())
            first, second = (self._reaching(view, shared) for view in views)
            if len(first) and len(second):
                yield from self._links_between(first, second, shared)

    def _placed(self, objects: Instances, view: int) -> tuple[Instances, Bools]:
        window, core = self._windows[view], self.grid.cores[view]
        left, top, right, bottom = window.tolist()
        size = self.grid.height, self.grid.width
        objects = objects.warp(Warp.restoring(shift(left, top), (bottom - top, right - left), size))
        boxes = objects.boxes.astype(np.float64)
        margins = _TILE_MARGIN * self.grid.tile + _BOX_MARGIN * np.tile(box_sides(boxes), 2)
        cut = (window != self._windows[-1]) & ((boxes - window) * _INWARDS < margins)
        # Twice the margin, so that two tiles which disagree a little do not each leave an object to the other.
        seen_next_door = (core - boxes[:, [2, 3, 0, 1]]) * _INWARDS > 2 * margins
        kept = ~(cut & seen_next_door).any(axis=1)
        return objects[kept], cut[kept]

    def _reaching(self, view: int, window: Bounds) -> Ints:
        start, stop = self._offsets[view : view + 2]
        inside: Ints = start + np.flatnonzero(box_intersections(self.objects.boxes[start:stop], np.array([window])))
        return inside

    def _links_between(self, first: Ints, second: Ints, shared: Bounds) -> Iterator[_Link]:
        """A piece is compared only where both views can see, and by more than its box if it has more."""
        boxes, classes = self.objects.boxes, self.objects.classes
        partial = self.is_piece[first, None] | self.is_piece[second]
        overlaps: Floats = box_ious(boxes[first], boxes[second])
        if partial.any():
            overlaps[partial] = box_ious(clip_boxes(boxes[first], shared), clip_boxes(boxes[second], shared))[partial]
        overlaps[classes[first, None] != classes[second]] = 0
        if len(self._columns) > 1:
            for row, column in np.argwhere(partial & (overlaps > 0)).tolist():
                overlaps[row, column] = self.overlap([first[row]], [second[column]], shared)
        alike = overlaps >= _SAME_IOU
        if (turned := self.objects.rotated_boxes) is not None:
            rows, columns = np.nonzero(alike & ~partial)
            overlaps[rows, columns] = rotated_ious(turned[first[rows]], turned[second[columns]])
        rows, columns = np.nonzero(alike & (overlaps > _NEIGHBOURS_IOU))
        return zip(first[rows].tolist(), second[columns].tolist(), overlaps[rows, columns].tolist(), strict=True)


@dataclass(slots=True)
class _Group:
    members: dict[int, int]
    """Each view's detection."""
    score: float


def merge_views(grid: TileGrid, tiles: Sequence[Instances], whole: Instances, min_score: float) -> Instances:
    """The image's objects, by falling confidence, from each view's in its own pixels. Each has its best score."""
    found = TileDetections(grid, tiles, whole)
    if not len(found.objects):
        return found.objects
    scores: list[float] = found.objects.confidence.tolist()
    least = float(np.float32(min_score))
    groups = sorted((group for group in _group(found, scores) if group.score >= least), key=lambda group: -group.score)
    parts = [_shaping(found, group, scores) for group in groups]
    boxes = np.array([BOXES.join(found.objects.boxes[part]) for part in parts]).reshape(-1, 4)
    merged = found.objects[[part[0] for part in parts]].replace(boxes=boxes, scores=[group.score for group in groups])
    kept = np.flatnonzero(~_strays(grid, merged, np.array([_is_unfinished(found, part) for part in parts], bool)))
    merged = merged[kept]
    for geometry in merged.geometries[1:]:
        pieces, joined = found.objects.column(geometry), merged.column(geometry)
        for row, index in enumerate(kept.tolist()):
            joined[row] = geometry.join(pieces[parts[index]], (grid.height, grid.width))
    return merged


def _group(found: TileDetections, scores: list[float]) -> list[_Group]:
    """The best links go first. What one view saw as two objects stays two, so neighbours in a crowd are not fused."""
    views = found.views.tolist()
    groups = [_Group({view: index}, scores[index]) for index, view in enumerate(views)]
    links = [(min(scores[first], scores[second]), overlap, first, second) for first, second, overlap in found.links()]
    for weaker, _, first, second in sorted(links, key=lambda link: -link[0] * link[1]):
        small, large = sorted((groups[first], groups[second]), key=lambda group: len(group.members))
        if large.members.keys().isdisjoint(small.members) and weaker >= CREDIBLE * min(small.score, large.score):
            large.members |= small.members
            large.score = max(large.score, small.score)
            for index in small.members.values():
                groups[index] = large
    return list({id(group): group for group in groups}.values())


def _shaping(found: TileDetections, group: _Group, scores: list[float]) -> list[int]:
    """The detections that shape a group, most confident first: an uncut one, pieces, or the whole view's."""
    credible = {view: index for view, index in group.members.items() if scores[index] >= CREDIBLE * group.score}
    distant = credible.pop(found.whole_view, None)
    close = sorted(credible.values(), key=lambda index: -scores[index])
    if uncut := [index for index in close if not found.is_piece[index]]:
        return uncut[:1]
    image = 0, 0, found.grid.width, found.grid.height
    if distant is None or (close and found.overlap(close, [distant], image) >= _COMPLETE_IOU):
        return close
    return [distant]


def _is_unfinished(found: TileDetections, part: list[int]) -> bool:
    """Whether the pieces still end at a seam."""
    boxes = found.objects.boxes[part]
    return bool(found.is_piece[part[0]] and (found.cut[part] & (boxes == BOXES.join(boxes))).any())


def _strays(grid: TileGrid, objects: Instances, unfinished: Bools) -> Bools:
    """Unfinished objects inside a finished one of their class, such as the pieces of a slanted bar without masks."""
    strays, scores = np.zeros(len(objects), bool), objects.confidence
    for near in grid.touching(objects.boxes) if unfinished.any() else ():
        pieces: Ints = near[unfinished[near]]
        hosts: Ints = near[~unfinished[near]]
        boxes = objects.boxes[pieces]
        inside = box_intersections(boxes, objects.boxes[hosts]) >= _INSIDE * box_areas(boxes)[:, None]
        inside &= objects.classes[pieces, None] == objects.classes[hosts]
        strays[pieces] |= (inside & (scores[hosts] >= CREDIBLE * scores[pieces, None])).any(axis=1)
    return strays
