"""Makes one object of each group of sightings in a tiled image."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from foveal.core.instances import Instances
from foveal.core.tiles import TileGrid
from foveal.geometry.arrays import Bools, Floats, Ints
from foveal.geometry.boxes import box_areas, box_intersections, box_ious
from foveal.geometry.masks import mask_array
from foveal.geometry.spans import Spans
from foveal.inference.tile_detections import TileDetections

CREDIBLE = 1 / 3
"""A sighting with under this share of an object's score does not shape it, hide it, or join it to another."""
_COMPLETE_IOU = 0.8
"""Pieces are finer than the whole view, and take its place if together they match it this well."""
_INSIDE = 0.8


@dataclass(slots=True)
class _Group:
    members: dict[int, int]
    """Each view's sighting."""
    score: float


def merge_views(grid: TileGrid, tiles: Sequence[Instances], whole: Instances, min_score: float) -> Instances:
    """The image's objects, surest first, from each view's in its own pixels. Each has its best sighting's score."""
    seen = TileDetections(grid, tiles, whole)
    if not len(seen.objects):
        return seen.objects
    assert seen.objects.scores is not None
    scores: list[float] = seen.objects.scores.tolist()
    least = float(np.float32(min_score))
    groups = sorted((group for group in _group(seen, scores) if group.score >= least), key=lambda group: -group.score)
    parts = [_shaping(seen, group, scores) for group in groups]
    boxes = np.array([_hull(seen, part) for part in parts]).reshape(-1, 4)
    merged = seen.objects[[part[0] for part in parts]].replace(boxes=boxes, scores=[group.score for group in groups])
    kept = ~_strays(grid, merged, np.array([_is_unfinished(seen, part) for part in parts], bool))
    if merged.masks is None:
        return merged[kept]
    masks = (_mask(seen, parts[index]).to_rle(grid.height, grid.width) for index in np.flatnonzero(kept))
    return merged[kept].replace(masks=mask_array(masks))


def _group(seen: TileDetections, scores: list[float]) -> list[_Group]:
    """The best links go first. What one view saw as two objects stays two, so neighbours in a crowd are not fused."""
    views = seen.views.tolist()
    groups = [_Group({view: index}, scores[index]) for index, view in enumerate(views)]
    links = [(min(scores[first], scores[second]), overlap, first, second) for first, second, overlap in seen.links()]
    for weaker, _, first, second in sorted(links, key=lambda link: -link[0] * link[1]):
        small, large = sorted((groups[first], groups[second]), key=lambda group: len(group.members))
        if large.members.keys().isdisjoint(small.members) and weaker >= CREDIBLE * min(small.score, large.score):
            large.members |= small.members
            large.score = max(large.score, small.score)
            for index in small.members.values():
                groups[index] = large
    return list({id(group): group for group in groups}.values())


def _shaping(seen: TileDetections, group: _Group, scores: list[float]) -> list[int]:
    """The sightings that give a group its box and mask, surest first: an uncut one, pieces, or the whole view's."""
    credible = {view: index for view, index in group.members.items() if scores[index] >= CREDIBLE * group.score}
    distant = credible.pop(seen.whole_view, None)
    close = sorted(credible.values(), key=lambda index: -scores[index])
    if uncut := [index for index in close if not seen.is_piece[index]]:
        return uncut[:1]
    if distant is None or (close and _overlap(seen, close, [distant]) >= _COMPLETE_IOU):
        return close
    return [distant]


def _hull(seen: TileDetections, part: list[int]) -> Floats:
    if len(part) == 1:
        return np.asarray(seen.objects.boxes[part[0]])
    boxes = seen.objects.boxes[part]
    return np.concatenate([boxes[:, :2].min(axis=0), boxes[:, 2:].max(axis=0)])


def _mask(seen: TileDetections, part: list[int]) -> Spans:
    return seen.mask(part[0]) if len(part) == 1 else Spans.union([seen.mask(index) for index in part])


def _overlap(seen: TileDetections, first: list[int], second: list[int]) -> float:
    if seen.objects.masks is None:
        return float(box_ious(_hull(seen, first)[None], _hull(seen, second)[None])[0, 0])
    return _mask(seen, first).iou(_mask(seen, second))


def _is_unfinished(seen: TileDetections, part: list[int]) -> bool:
    """Whether the pieces still end at a seam."""
    return bool(seen.is_piece[part[0]] and (seen.cut[part] & (seen.objects.boxes[part] == _hull(seen, part))).any())


def _strays(grid: TileGrid, objects: Instances, unfinished: Bools) -> Bools:
    """Unfinished objects inside a finished one of their class, such as the pieces of a slanted bar without masks."""
    assert objects.scores is not None
    strays = np.zeros(len(objects), bool)
    for near in grid.touching(objects.boxes) if unfinished.any() else ():
        pieces: Ints = near[unfinished[near]]
        hosts: Ints = near[~unfinished[near]]
        boxes = objects.boxes[pieces]
        inside = box_intersections(boxes, objects.boxes[hosts]) >= _INSIDE * box_areas(boxes)[:, None]
        inside &= objects.classes[pieces, None] == objects.classes[hosts]
        strays[pieces] |= (inside & (objects.scores[hosts] >= CREDIBLE * objects.scores[pieces, None])).any(axis=1)
    return strays
