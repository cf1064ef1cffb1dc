"""Repairs to a draft's objects, for every format alike. Each one is reported."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from foveal.core.errors import InputError
from foveal.geometry import KEYPOINTS, ROTATED_BOXES
from foveal.geometry.arrays import Bools, Floats, Ints
from foveal.geometry.boxes import box_areas, box_sides
from foveal.geometry.masks import Rle
from foveal.labels.findings import Code
from foveal.labels.intake.corners import settle_rotated_boxes
from foveal.labels.intake.draft import Draft
from foveal.labels.intake.keypoints import settle_keypoints
from foveal.labels.intake.placed import Placed
from foveal.labels.mask_store import MaskStore

# Coordinates that were rounded for writing overshoot by less than this many pixels.
_ROUNDING = 0.011
_RINGS_AT_ONCE = 20_000
_SETTLERS = {ROTATED_BOXES: settle_rotated_boxes, KEYPOINTS: settle_keypoints}
"""For each geometry that is an array of numbers, what makes its column from a draft, or None if it has none."""


@dataclass(frozen=True, eq=False)
class Repaired:
    """All N objects of the draft, in its order."""

    boxes: Floats
    areas: Floats
    masks: MaskStore
    shapes: dict[str, Floats]
    """The columns of further geometries, by field."""
    kept: Bools


def repair_objects(draft: Draft, owners: Ints, sizes: Ints) -> Repaired:
    """`owners` (N,) are the objects' images, -1 for those that are skipped; `sizes` are the images'."""
    records, masks = draft.records(), draft.masks.build()
    kept = owners >= 0
    sides = sizes[owners, ::-1].astype(np.float32)
    sized = sides[:, 0] > 0
    # Fractions of an image of unknown size stay fractions.
    sides[~sized & records["fractions"]] = 1
    with np.errstate(over="ignore"):
        boxes = records["box"].astype(np.float32)

    def report(code: Code, rows: Bools | np.bool_, message: str) -> None:
        names, chosen = list(draft.labels), np.flatnonzero(rows & kept)
        for (image, label, row), box in zip(
            records[["image", "label", "row"]][chosen].tolist(), boxes[chosen].tolist(), strict=True
        ):
            corners = ", ".join(f"{value:.5g}" for value in box)
            draft.report_object(code, image, row, f"{names[label]!r} at {corners} {message}")

    scales = np.where(records["fractions"][:, None], sides, np.float32(1))
    if records["fractions"].any():
        boxes = np.where(records["fractions"][:, None], records["box"] * np.tile(scales, 2), boxes).astype(np.float32)
        _scale_points(masks, scales)
    hulls = _hulls(masks)
    boxes = np.where(records["has_box"][:, None], boxes, hulls)
    invalid = ~(np.abs(boxes) < 1e15).all(axis=1)
    report(Code.BOX_INVALID, invalid, "has a coordinate that is not a usable number")
    kept &= ~invalid
    boxes[invalid] = 0
    _refuse_fractions(draft, boxes[~records["fractions"]])

    report(Code.BOX_SWAPPED, (box_sides(boxes) < 0).any(axis=1), "has a negative width or height")
    boxes = np.concatenate([np.minimum(boxes[:, :2], boxes[:, 2:]), np.maximum(boxes[:, :2], boxes[:, 2:])], axis=1)
    empty = (box_sides(boxes) == 0).any(axis=1)
    report(Code.BOX_EMPTY, empty, "has no area")
    kept &= ~empty

    limits = np.tile(np.where(sides > 0, sides, np.inf), 2)
    clipped = boxes.clip(0, limits)
    if not draft.sequences:
        _report_misplaced(draft, box_areas(clipped[kept]) / box_areas(boxes[kept].astype(np.float64)))
    outside = (box_sides(clipped) == 0).any(axis=1)
    report(Code.BOX_OUTSIDE, outside, "is outside the image")
    kept &= ~outside
    report(Code.BOX_CLIPPED, np.abs(clipped - boxes).max(axis=1) > np.where(sized, _ROUNDING, 1e-5), "passes the edge")
    boxes = clipped

    # Filling a polygon takes memory in proportion to its extent.
    astray = ~(np.abs(hulls) <= 10 * np.minimum(limits.max(axis=1, keepdims=True), 1e5)).all(axis=1)
    if astray.any():
        # Areas are summed across objects, so one such point would spoil those of the others.
        masks.points[~(np.abs(masks.points) <= 1e6)] = hulls[astray] = 0
    flat = masks.is_polygon & (box_sides(hulls) == 0).any(axis=1)
    report(Code.MASK_INVALID, astray | flat, "has an outline that is flat or not in the image; the box is kept")
    masks = replace(masks, ring_spans=np.where((astray | flat)[:, None], 0, masks.ring_spans))

    placed = Placed(boxes, owners, sides, scales, masks.present, kept, report)
    shapes = {own.field: column for own, settle in _SETTLERS.items() if (column := settle(draft, placed)) is not None}
    repeated = _repeats(records, placed, masks, shapes.values())
    report(Code.BOX_REPEATED, repeated, "is there twice")
    kept &= ~repeated
    extents = box_areas(boxes)
    for geometry in (own for own in _SETTLERS if own.outlines and own.field in shapes):
        column = shapes[geometry.field]
        np.copyto(extents, geometry.areas(column, sizes[owners]), where=geometry.present(column))
    return Repaired(boxes, _areas(records["area"], extents, masks, sizes[owners]), masks, shapes, kept)


def _refuse_fractions(draft: Draft, boxes: Floats) -> None:
    if len(boxes) and np.abs(boxes).max() < 2 and (boxes % 1).any():
        cause = "the boxes are fractions of the image, where this format has pixels"
        raise InputError(cause, "Export them in pixels, or as YOLO.", draft.folder.chosen or draft.folder.root)


def _report_misplaced(draft: Draft, shares_inside: Floats) -> None:
    """One by one such boxes are only clipped. In video they are usual: trackers' labels cover what is out of view."""
    if (count := int((shares_inside < 0.9).sum())) > max(2, len(shares_inside) / 4):
        message = f"{count:,} of {len(shares_inside):,} boxes lie a tenth or more outside their image"
        draft.report(Code.BOXES_MISPLACED, None, f"{message}: they may be corners where the format has sizes")


def _ring_blocks(masks: MaskStore) -> Iterator[tuple[slice, Floats, Ints]]:
    """Some rings at a time, to bound the memory: which they are, their points, and their offsets into those."""
    for first in range(0, len(masks.ring_offsets) - 1, _RINGS_AT_ONCE):
        offsets = masks.ring_offsets[first : first + _RINGS_AT_ONCE + 1]
        yield slice(first, first + _RINGS_AT_ONCE), masks.points[offsets[0] : offsets[-1]], offsets - offsets[0]


def _scale_points(masks: MaskStore, scales: Floats) -> None:
    per_ring = scales.repeat(masks.ring_spans[:, 1] - masks.ring_spans[:, 0], axis=0)
    for rings, points, offsets in _ring_blocks(masks):
        points *= per_ring[rings].repeat(np.diff(offsets), axis=0)


def _hulls(masks: MaskStore) -> Floats:
    """(N, 4) the boxes around the polygons, and zeros for the other objects."""
    hulls, polygons = np.zeros((len(masks.ring_spans), 4), np.float32), masks.is_polygon
    if polygons.any():
        starts = masks.ring_offsets[masks.ring_spans[polygons, 0]]
        for column, extreme in enumerate((np.minimum, np.minimum, np.maximum, np.maximum)):
            hulls[polygons, column] = extreme.reduceat(masks.points[:, column % 2], starts)
    return hulls


def _areas(given: Floats, extents: Floats, masks: MaskStore, sizes: Ints) -> Floats:
    """Those given, or else the masks', or else the `extents`."""
    wanted = ~((given > 0) & (given < 1e30))
    areas = np.where(wanted, extents, given).astype(np.float32)
    if (polygons := wanted & masks.is_polygon).any():
        totals = np.zeros(len(masks.ring_offsets))
        for rings, points, offsets in _ring_blocks(masks):
            following = np.arange(1, len(points) + 1)
            following[offsets[1:] - 1] = offsets[:-1]
            x, y = points.astype(np.float64).T
            totals[1:][rings] = np.abs(np.add.reduceat(x * y[following] - y * x[following], offsets[:-1])) / 2
        areas[polygons] = np.diff(totals.cumsum()[masks.ring_spans[polygons]])[:, 0]
    for index in np.flatnonzero(wanted & masks.is_rle).tolist():
        if isinstance(mask := masks.mask(index, *sizes[index].tolist()), Rle) and mask.height:
            areas[index] = mask.area()
    return areas


def _repeats(records: NDArray[np.void], placed: Placed, masks: MaskStore, shapes: Iterable[Floats]) -> Bools:
    """(N,) the objects that an earlier one equals in image, class, track and every geometry."""
    owners, boxes, kept = placed.owners, placed.boxes, placed.kept
    columns = [owners, records["label"], records["track_id"], records["crowd"], *(boxes + 0).view(np.uint32).T]
    hashes = np.zeros(len(owners), np.uint64)
    for column in columns:
        hashes = (hashes + column.astype(np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
    ordered = np.sort(hashes)
    suspects = np.flatnonzero(np.isin(hashes, ordered[1:][ordered[1:] == ordered[:-1]]) & kept)
    repeated, seen = np.zeros(len(owners), bool), set()
    contents = [masks[suspects].contents(), *((entry.tobytes() for entry in own[suspects]) for own in shapes)]
    keys = zip(*(column[suspects].tolist() for column in columns), *contents, strict=True)
    for index, key in zip(suspects.tolist(), keys, strict=True):
        repeated[index] = key in seen
        seen.add(key)
    return repeated
