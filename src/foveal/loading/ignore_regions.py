"""The parts of an image that training takes for neither objects nor background."""

import cv2
import numpy as np

from foveal.core.instances import Instances
from foveal.geometry.arrays import Floats
from foveal.geometry.masks import Patch
from foveal.labels.dataset import Split

_MOST_PIECES = 64
_MOT_PEOPLE = (1, 2, 7, 8, 12, 13)
"""MOTChallenge's pedestrian, person on a vehicle, static person, distractor, reflection and crowd."""


def regions_of(split: Split, image: int) -> Floats:
    """(R, 4) its crowds and difficult objects, and the people whom MOTChallenge does not score."""
    start, stop = split.offsets[image : image + 2].tolist()
    size, regions = split.size(image), [_unscored_people(split, image)]
    for row in (start + np.flatnonzero(split.crowd[start:stop])).tolist():
        mask = split.masks and split.masks.mask(row, *size)  # COCO draws a crowd as a mask.
        pieces = _pieces(mask.to_patch(*size)) if mask else split.boxes[:0]
        regions.append(pieces if 0 < len(pieces) <= _MOST_PIECES else split.boxes[row, None])
    return np.concatenate(regions)


def with_regions(objects: Instances, regions: Floats) -> Instances:
    """With these (R, 4) boxes in place of its crowds, as crowds of no track and with no other geometry."""
    real, count = objects[~objects.is_crowd].replace(areas=None), len(regions)
    scores = None if real.scores is None else np.zeros(count)
    track_ids = None if real.track_ids is None else np.full(count, -1)
    shapes = {geometry.field: geometry.absent(count, real.column(geometry)) for geometry in real.geometries[1:]}
    flags = {"classes": np.zeros(count, np.int64), "crowd": np.ones(count, bool)}
    ignored = real.replace(boxes=regions, scores=scores, track_ids=track_ids, **flags, **shapes)
    return Instances.concatenate([real, ignored])


def with_unlabelled(objects: Instances, split: Split, image: int) -> Instances:
    """With one more crowd, which spans the image and ignores the classes that its labels leave out, if any."""
    if split.unlabelled is None:
        return objects
    if is_partial := split.unlabelled[image].any():
        whole = np.array([[0, 0, *split.size(image)[::-1]]])
        objects = with_regions(objects, np.concatenate([objects.regions, whole]))
    ignored = np.zeros((len(objects), len(split.class_map)), bool)
    if is_partial:
        ignored[-1] = split.unlabelled[image]
    return objects.replace(ignored_classes=ignored)


def _pieces(patch: Patch) -> Floats:
    """A box for each connected part. The one around them all often spans the image, and would leave no background."""
    if not patch.bitmap.any():
        return np.zeros((0, 4))
    stats = cv2.connectedComponentsWithStats(patch.bitmap.astype(np.uint8))[2][1:]
    corners = stats[:, :2] + np.array([patch.left, patch.top], np.float64)
    return np.hstack([corners, corners + stats[:, 2:4]])


def _unscored_people(split: Split, image: int) -> Floats:
    """These rows of a benchmark are not among a split's objects, even as crowds."""
    sequence = None if split.sequence_indices is None else split.sequences[split.sequence_indices[image]]
    if sequence is None or not sequence.benchmark or sequence.rows is None or split.frames is None:
        return split.boxes[:0]
    rows = sequence.rows
    own = np.flatnonzero(rows.frames == split.frames[image])
    scored = (rows.classes[own] == _MOT_PEOPLE[0]) & (rows.confidences[own] != 0)
    boxes: Floats = rows.boxes[own[np.isin(rows.classes[own], _MOT_PEOPLE) & ~scored]]
    return boxes
