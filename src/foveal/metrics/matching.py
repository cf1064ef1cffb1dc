"""Which prediction found which object, by COCO's rule at an IoU of 0.5, over all the images of a split at once."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from hotcoco import mask as coco_mask

from foveal.core.instances import Instances
from foveal.geometry.arrays import Bools, Floats, Ints
from foveal.geometry.boxes import box_areas, box_intersections
from foveal.metrics.coco import crowd_flags, for_mask_scoring, max_detections, owners, run_lengths, scores_of

NONE = -1
MATCH_IOU = 0.5
BACKGROUND_IOU = 0.1
"""A prediction that overlaps no object by more than this is on the background."""
PREDICTIONS_AT_ONCE = 512


class Overlaps(NamedTuple):
    """Each prediction and true object with more than the background's IoU, by falling IoU.

    With a crowd region, the figure is the share of the prediction that lies inside.
    """

    predicted: Ints
    true: Ints
    ious: Floats


@dataclass(frozen=True, eq=False)
class Matching:
    """T true objects and P predictions, each in the order of their images."""

    true: Instances
    predicted: Instances
    true_images: Ints
    predicted_images: Ints
    overlaps: Overlaps
    max_detections: int

    @property
    def scores(self) -> Floats:
        return scores_of(self.predicted)

    @property
    def crowd(self) -> Bools:
        return crowd_flags(self.true)

    @cached_property
    def hits(self) -> Ints:
        """(P,) the object that each prediction found, or `NONE`. Leaving the less sure ones out changes no other's."""
        return self.paired(self.agreeing(), MATCH_IOU)

    def paired(self, among: Bools, least_iou: float) -> Ints:
        """(P,) from the surest on, each prediction takes the free object that it overlaps most, of those chosen."""
        possible = among & (self.overlaps.ious >= least_iou) & ~self.crowd[self.overlaps.true]
        rows, columns = self.overlaps.predicted[possible], self.overlaps.true[possible]
        order = np.lexsort((rows, -self.scores[rows]))
        pairs: dict[int, int] = {}
        taken = set()
        for row, column in zip(rows[order].tolist(), columns[order].tolist(), strict=True):
            if row not in pairs and column not in taken:
                pairs[row] = column
                taken.add(column)
        objects = np.full(len(self.predicted), NONE)
        objects[list(pairs)] = list(pairs.values())
        return objects

    def agreeing(self) -> Bools:
        """For each overlap, whether both sides have one class."""
        same: Bools = self.predicted.classes[self.overlaps.predicted] == self.true.classes[self.overlaps.true]
        return same

    def nearest(self, among: Bools) -> tuple[Ints, Floats]:
        """(P,) the object that each prediction overlaps most, in the chosen overlaps, and that IoU; or `NONE` and 0."""
        predicted, true, ious = self.overlaps.predicted[among], self.overlaps.true[among], self.overlaps.ious[among]
        objects, best = np.full(len(self.predicted), NONE), np.zeros(len(self.predicted))
        rows, first = np.unique(predicted, return_index=True)
        objects[rows], best[rows] = true[first], ious[first]
        return objects, best

    def excused(self) -> Bools:
        """(P,) predictions that found no object, but lie in a crowd region of their class."""
        inside = self.nearest(self.agreeing() & self.crowd[self.overlaps.true])[1] >= MATCH_IOU
        return np.asarray(inside & (self.hits == NONE))

    def within_cap(self) -> Bools:
        """(P,) the predictions that COCO's AP counts: the surest of each class in each image."""
        groups = self.predicted_images * (self.predicted.classes.max(initial=0) + 1) + self.predicted.classes
        order = np.lexsort((-self.scores, groups))
        within = np.empty(len(order), bool)
        within[order] = np.arange(len(order)) - np.searchsorted(groups[order], groups[order]) < self.max_detections
        return within


def match(truth: Sequence[Instances], found: Sequence[Instances], mask_sizes: Ints | None = None) -> Matching:
    """By boxes or, given the images' (I, 2) heights and widths, by masks."""
    most = max_detections(map(len, truth))
    if mask_sizes is not None:
        truth = [for_mask_scoring(objects) for objects in truth]
    parts, true_before, predicted_before = [Overlaps(np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0))], 0, 0
    for image, (labelled, guessed) in enumerate(zip(truth, found, strict=True)):
        for first, ious in _iou_tables(labelled, guessed, None if mask_sizes is None else mask_sizes[image]):
            rows, columns = np.nonzero(ious > BACKGROUND_IOU)
            parts.append(Overlaps(rows + first + predicted_before, columns + true_before, ious[rows, columns]))
        true_before, predicted_before = true_before + len(labelled), predicted_before + len(guessed)
    rows, columns, ious = map(np.concatenate, zip(*parts, strict=True))
    order = np.lexsort((-columns, -ious))  # In a tie, pycocotools takes the later object.
    overlaps = Overlaps(rows[order], columns[order], ious[order])
    true, predicted = Instances.concatenate(truth), Instances.concatenate(found)
    return Matching(true, predicted, owners(truth), owners(found), overlaps, most)


def _iou_tables(labelled: Instances, guessed: Instances, mask_size: Ints | None) -> Iterator[tuple[int, Floats]]:
    """Blocks of one image's (predictions, objects) table, each with its first row. A tiled image's whole is huge."""
    if not len(labelled):
        return
    crowd, true_boxes = crowd_flags(labelled), labelled.boxes.astype(np.float64)
    true_masks = [] if mask_size is None else run_lengths(labelled, np.tile(mask_size, (len(labelled), 1)))
    for first in range(0, len(guessed), PREDICTIONS_AT_ONCE):
        block = slice(first, first + PREDICTIONS_AT_ONCE)
        boxes = guessed.boxes[block].astype(np.float64)
        if mask_size is None:
            shared, areas = box_intersections(boxes, true_boxes), box_areas(boxes)[:, None]
            yield first, shared / np.where(crowd, areas, areas + box_areas(true_boxes) - shared).clip(min=1e-12)
        else:
            masks = run_lengths(guessed[block], np.tile(mask_size, (len(boxes), 1)))
            yield first, np.asarray(coco_mask.iou(masks, true_masks, crowd.tolist()))
