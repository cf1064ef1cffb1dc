"""Points that their file ties to no object, as when LabelMe is used without groups."""

from collections import Counter, defaultdict

import numpy as np

from foveal.geometry.boxes import box_sides
from foveal.labels.findings import Code
from foveal.labels.groups import grouped
from foveal.labels.intake.draft import Draft
from foveal.labels.intake.placed import Placed
from foveal.labels.intake.points import LoosePoint, Points

_MARGIN = 0.05


def attach_loose_points(draft: Draft, placed: Placed) -> None:
    """Each goes to the one object around it that lacks such a point, if half the objects of that class get points."""
    if not draft.loose_points or draft.legacy_shapes:
        return
    records = draft.records()
    objects = np.flatnonzero(placed.kept & ~records["crowd"]).tolist()
    by_image, taken = grouped(objects, lambda row: int(records["image"][row])), defaultdict(list)
    for (image, name), points in grouped(draft.loose_points, lambda loose: (loose.image, loose.point.name)).items():
        rows = by_image.get(image, [])
        free = [row for row in rows if row not in draft.keypoints or name not in draft.keypoints[row].names]
        for row, loose in _owners(draft, placed, points, free).items():
            taken[row].append(loose)
    labels = records["label"]
    totals, posed = (Counter(labels[list(rows)].tolist()) for rows in (objects, {*taken, *draft.keypoints}))
    for row, points in taken.items():
        if 2 * posed[labels[row]] < totals[labels[row]]:
            for loose in points:
                _skip(draft, loose, "lies in an object of a class that seldom has points")
            continue
        known = draft.keypoints.get(row) or Points.named([])
        added = Points.named([loose.point for loose in sorted(points)])
        draft.keypoints[row] = Points(known.names + added.names, known.values + added.values)


def _owners(draft: Draft, placed: Placed, points: list[LoosePoint], rows: list[int]) -> dict[int, LoosePoint]:
    """Of an image's points of one name. An object that is sure of one is no longer in question for the others."""
    places = np.array([loose.point[1:3] for loose in points])[:, None] * placed.scales[rows]
    boxes, owners = placed.boxes[rows], {}
    margins = _MARGIN * box_sides(boxes)
    inside = ((places >= boxes[:, :2] - margins) & (places <= boxes[:, 2:] + margins)).all(axis=2)
    left = dict(enumerate(inside.any(axis=1).tolist()))
    while True:
        alone = inside & (inside.sum(axis=1, keepdims=True) == 1)
        at, columns = np.nonzero(alone & (alone.sum(axis=0) == 1))
        if not len(at):
            break
        for index, column in zip(at.tolist(), columns.tolist(), strict=True):
            owners[rows[column]] = points[index]
            del left[index]
        inside[:, columns] = False
    for index, is_inside in left.items():
        _skip(
            draft, points[index], "has no one object to belong to; group it with one" if is_inside else "is in no box"
        )
    return owners


def _skip(draft: Draft, loose: LoosePoint, reason: str) -> None:
    draft.report_object(Code.SHAPE_SKIPPED, loose.image, loose.row, f"the point {loose.point.name!r} {reason}")
