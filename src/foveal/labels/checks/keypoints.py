"""The usual faults of keypoints."""

from collections.abc import Iterator

import numpy as np

from foveal.core.errors import first_few
from foveal.core.messages import counted
from foveal.geometry import KEYPOINTS
from foveal.geometry.boxes import box_sides
from foveal.geometry.skeleton import Skeleton
from foveal.labels.dataset import Dataset, Split
from foveal.labels.findings import Code, Finding

_FAR = 0.5
"""Of a box's longer side."""
_RARE = 0.02


def check_keypoints(dataset: Dataset) -> Iterator[Finding]:
    if (skeleton := dataset.class_map.skeleton) is None:
        return
    splits = dataset.splits.values()
    posed, total = sum(int(split.present(KEYPOINTS).sum()) for split in splits), sum(len(s.boxes) for s in splits)
    if posed < _RARE * total:
        yield Code.SHAPES_RARE.at(None, f"only {posed:,} of {total:,} objects have keypoints")
    has_points = np.array([bool(skeleton.points_of(name)) for name in dataset.class_map.names])
    for name, split in dataset.splits.items():
        expected = has_points[split.classes] & ~split.crowd
        if bare := int((expected & ~split.present(KEYPOINTS)).sum()):
            yield Code.KEYPOINTS_MISSING.at(None, f"{name}: {bare:,} of {counted(int(expected.sum()), 'object')}", bare)
        if name in ("train", "all"):
            seen = np.zeros(len(skeleton)) if split.keypoints is None else split.keypoints[..., 2].max(axis=0)
            if absent := [repr(skeleton.names[point]) for point in np.flatnonzero(seen == 0)]:
                yield Code.KEYPOINT_ABSENT.at(None, f"{name} has no {first_few(absent, 8)}", len(absent))
        yield from _check_places(split, skeleton)


def check_mirror_pairs(dataset: Dataset) -> Iterator[Finding]:
    is_said = any(finding.code == Code.NO_MIRROR_PAIRS.slug for finding in dataset.findings)
    if (skeleton := dataset.class_map.skeleton) and not skeleton.pairs and not is_said:
        yield Code.NO_MIRROR_PAIRS.at(
            None, "training will not mirror the pictures, as points might have to change places"
        )


def _check_places(split: Split, skeleton: Skeleton) -> Iterator[Finding]:
    """A hidden point may lie beyond a box that was drawn around what shows."""
    if split.keypoints is None:
        return
    places, seen, boxes, owners = split.keypoints[..., :2], split.keypoints[..., 2], split.boxes[:, None], split.owners
    sides = split.sizes[owners, None, ::-1]
    outside = np.asarray(((places < -1) | ((places > sides + 1) & (sides > 0))).any(axis=2))
    beyond = np.maximum(boxes[..., :2] - places, places - boxes[..., 2:]).max(axis=2)
    far = beyond * seen > 2 * _FAR * box_sides(split.boxes).max(axis=1, keepdims=True)
    for row in np.flatnonzero((outside | far).any(axis=1)).tolist():
        point = int((outside[row] | far[row]).argmax())
        what = f"{skeleton.names[point]!r} of a {split.class_map.names[split.classes[row]]!r}"
        where = "outside the image" if outside[row, point] else "far outside its box"
        x, y = places[row, point].tolist()
        yield Code.KEYPOINTS_ASTRAY.at(split.path(owners[row]), f"{what}, at {x:.5g}, {y:.5g}, is {where}")
