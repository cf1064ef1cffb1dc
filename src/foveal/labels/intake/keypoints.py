"""From the points that files give each object to one column, and the skeleton that names it."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from foveal.geometry.arrays import Floats, Ints
from foveal.geometry.skeleton import Skeleton, pairs_by_name
from foveal.labels.findings import Code
from foveal.labels.groups import grouped
from foveal.labels.intake.draft import Draft
from foveal.labels.intake.loose_points import attach_loose_points
from foveal.labels.intake.placed import Placed
from foveal.labels.intake.points import HIDDEN, UNLABELLED, VISIBLE, numbered, visibilities
from foveal.labels.intake.skeletons import joined, skeleton_of_set


class _Block(NamedTuple):
    """Objects of one class whose files list the same points."""

    label: int
    names: tuple[str, ...]
    rows: Ints
    points: Floats
    """(n, k, 3)."""


def settle_keypoints(draft: Draft, placed: Placed) -> Floats | None:
    """(N, K, 3), or None where no point is labelled. Sets the draft's skeleton."""
    attach_loose_points(draft, placed)
    blocks = [block for block in _blocks(draft, placed) if _clean(draft, block, placed)]
    if not blocks:
        return None
    draft.skeleton = skeleton = skeleton_of_set(draft, _class_skeletons(draft, placed, blocks))
    assert skeleton is not None
    column = np.zeros((len(placed.boxes), len(skeleton), 3), np.float32)
    for block in blocks:
        for index, name in enumerate(block.names):
            if name in skeleton.names:
                column[block.rows, skeleton.names.index(name)] = block.points[:, index]
    return column


def _blocks(draft: Draft, placed: Placed) -> Iterator[_Block]:
    labels, given = draft.records()["label"], draft.keypoints
    rows = (row for row, points in given.items() if placed.kept[row] and any(points.values))
    groups = grouped(rows, lambda row: (int(labels[row]), given[row].names, len(given[row].values)))
    counts = Counter({(label, size // 3): len(own) for (label, _, size), own in groups.items() if not size % 3})
    usual = {label: numbered(count) for (label, count), _ in reversed(counts.most_common())}
    for (label, listed, size), own in groups.items():
        declared, indices = draft.class_points.get(label), np.array(own)
        names = listed or (declared.names if declared else usual.get(label, ()))
        values, end = np.array([given[row].values for row in own]), 3 * len(names)
        # Some exporters pad every class to the longest one's points.
        if size < end or values[:, end:].any():
            wanted = f", where its {len(names)} points need {end}" if names else ""
            placed.report(
                Code.KEYPOINTS_INVALID, placed.among_all(indices), f"has {size} numbers for keypoints{wanted}"
            )
        else:
            yield _Block(label, names, indices, values[:, :end].reshape(len(own), -1, 3))


def _clean(draft: Draft, block: _Block, placed: Placed) -> bool:
    """In place: into pixels, with zeros for what is not labelled. Returns whether any point is."""
    places, seen = block.points[..., :2], visibilities(block.points[..., 2])
    if not np.array_equal(seen, block.points[..., 2], equal_nan=True):
        message = f"the keypoints of {list(draft.labels)[block.label]!r} have confidences; those under 0.5 are left out"
        draft.report(Code.LABELS_ARE_PREDICTIONS, None, message)
    boxes = placed.boxes[block.rows, None]
    faults = {
        "has a keypoint whose visibility is not 0, 1 or 2": (seen > 0) & ~np.isin(seen, (HIDDEN, VISIBLE)),
        "has a keypoint that is not a usable number": (seen > 0) & ~(np.abs(places) < 1e15).all(axis=2),
        "has a keypoint marked as labelled, but left at 0, 0 or -1, -1": (seen > 0)
        & ((places == 0).all(axis=2) | (places == -1).all(axis=2))
        & (boxes[..., :2] > 1).any(axis=2),
    }
    for message, faulty in faults.items():
        if faulty.any():
            placed.report(Code.KEYPOINTS_INVALID, placed.among_all(block.rows[faulty.any(axis=1)]), message)
            seen[faulty] = UNLABELLED
    block.points[..., 2] = seen
    block.points[~(seen > 0)] = 0
    places *= placed.scales[block.rows, None]
    return bool(block.points.any())


def _class_skeletons(draft: Draft, placed: Placed, blocks: list[_Block]) -> dict[str, Skeleton | None]:
    """In the order of the classes. One whose objects have no labelled point has none, whatever is declared."""
    used = set(draft.records()["label"][placed.kept].tolist())
    skeletons = {label: own for label, own in draft.class_points.items() if label not in used}
    for label, own in grouped(blocks, lambda block: block.label).items():
        declared = draft.class_points.get(label)
        # The object with the most points shows their order best.
        own.sort(key=lambda block: -len(block.names))
        listed = ((name, block.points[:, at].any()) for block in own for at, name in enumerate(block.names))
        names = tuple(dict.fromkeys(name for name, labelled in listed if labelled or not declared))
        if all(name.isdecimal() for name in names):
            names = tuple(sorted(names, key=lambda name: (len(name), name)))
        skeletons[label] = joined(declared, Skeleton(names)) if declared else Skeleton(names, (), pairs_by_name(names))
    classes = sorted(draft.labels.items(), key=lambda entry: (draft.class_ids.get(entry[1], np.inf), entry[0]))
    return {name: skeletons.get(label) for name, label in classes}
