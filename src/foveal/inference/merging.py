"""Makes one object of each group of detections in a tiled image."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from foveal.core.instances import Instances
from foveal.core.tiles import TileGrid
from foveal.geometry import BOXES
from foveal.geometry.arrays import Bools, Ints
from foveal.geometry.boxes import box_areas, box_intersections
from foveal.inference.tile_detections import TileDetections

CREDIBLE = 1 / 3
"""A detection with under this share of an object's score does not shape it, hide it, or join it to another."""
_COMPLETE_IOU = 0.8
"""Pieces are finer than the whole view, and take its place if together they match it this well."""
_INSIDE = 0.8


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
