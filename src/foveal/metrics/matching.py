"""Which prediction found which object, by COCO's rule, over all the images of a split at once."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise, starmap
from typing import NamedTuple

import numpy as np

from foveal.core.instances import Instances
from foveal.geometry import BOXES, Geometry
from foveal.geometry.arrays import Bools, Floats, Ints
from foveal.geometry.boxes import box_areas

NONE = -1
COCO_DETECTIONS = 100
MATCH_IOU = 0.5
BACKGROUND_IOU = 0.1
"""A prediction that overlaps no object by more than this is on the background."""
PREDICTIONS_AT_ONCE = 512
"""The table of all the predictions and objects of a tiled image would be huge."""


class Pairs(NamedTuple):
    """Predictions and true objects that overlap. `ious` stands for whichever similarity the geometry has.

    With a crowd region, it is the share of the prediction that lies inside.
    """

    predicted: Ints
    true: Ints
    ious: Floats

    @classmethod
    def concatenate(cls, parts: Iterable["Pairs"]) -> "Pairs":
        empty = np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0)
        return cls(*map(np.concatenate, zip(empty, *parts, strict=True)))

    def where(self, chosen: Bools) -> "Pairs":
        return self.take(np.flatnonzero(chosen))

    def take(self, rows: Ints) -> "Pairs":
        return Pairs(self.predicted[rows], self.true[rows], self.ious[rows])


@dataclass(frozen=True, eq=False)
class Matching:
    """T true objects and P predictions, each in the order of their images."""

    true: Instances
    predicted: Instances
    true_images: Ints
    predicted_images: Ints
    true_areas: Floats
    predicted_areas: Floats
    overlaps: Pairs
    """All that have more than the background's IoU, in the order of the predictions and then of the objects."""
    max_detections: int
    reusable: Bools
    """(T,) the crowd regions that any number of predictions may lie in."""

    @cached_property
    def scores(self) -> Floats:
        return self.predicted.confidence

    @property
    def crowd(self) -> Bools:
        return self.true.is_crowd

    @cached_property
    def ranking(self) -> Ints:
        """The predictions by class, and then by falling confidence."""
        return _falling_within(self.predicted.classes, self.scores)

    @cached_property
    def ranks(self) -> Ints:
        """(P,) how many predictions of its class in its image come before each in the ranking."""
        groups = self.predicted_images * (self.predicted.classes.max(initial=0) + 1) + self.predicted.classes
        order = _falling_within(groups, self.scores)
        ranks = np.empty_like(order)
        ranks[order] = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
        return ranks

    @cached_property
    def same_class(self) -> Bools:
        """For each overlap, whether both sides have one class."""
        return np.asarray(self.predicted.classes[self.overlaps.predicted] == self.true.classes[self.overlaps.true])

    @cached_property
    def candidates(self) -> Pairs:
        """The overlaps that can be hits, in turn."""
        return self.in_turn(self.overlaps.where(self.same_class & (self.overlaps.ious >= MATCH_IOU)))

    @cached_property
    def matches(self) -> Pairs:
        """Each prediction that found an object, with that object. None depends on a less confident prediction."""
        return self.assign(self.candidates.where(~self.crowd[self.candidates.true]))

    @cached_property
    def right(self) -> Bools:
        """(P,) predictions that found an object."""
        return flags(self.matches.predicted, len(self.predicted))

    @cached_property
    def in_crowd(self) -> Bools:
        """(P,) predictions that found no object, but lie in a crowd region of their class."""
        return flags(self.candidates.predicted[self.crowd[self.candidates.true]], len(self.predicted)) & ~self.right

    @cached_property
    def counted(self) -> Bools:
        """(P,) the predictions that AP50 counts."""
        return ~self.in_crowd & (self.ranks < self.max_detections)

    def in_turn(self, pairs: Pairs) -> Pairs:
        """Some overlaps, by falling confidence in each image and then by falling IoU."""
        pairs = pairs.take(np.arange(len(pairs.ious))[::-1])  # In a tie, pycocotools takes the later object.
        pairs = pairs.take(_falling_within(pairs.predicted, pairs.ious))
        return pairs.take(_falling_within(self.predicted_images[pairs.predicted], self.scores[pairs.predicted]))

    def assign(self, pairs: Pairs) -> Pairs:
        """The pairs that hold if each is tried in turn: an object is taken once, and a crowd any number of times.

        Each round settles at once every pair that is the first of both its prediction and its object.
        """
        has_object, is_taken = np.zeros(len(self.predicted), bool), np.zeros(len(self.true), bool)
        rounds = []
        while count := len(pairs.true):
            turns, earliest = np.arange(count), np.full(len(self.true), count)
            np.minimum.at(earliest, pairs.true, turns)
            is_first = np.append(True, pairs.predicted[1:] != pairs.predicted[:-1])
            rounds.append(
                settled := pairs.where(is_first & ((earliest[pairs.true] == turns) | self.reusable[pairs.true]))
            )
            has_object[settled.predicted], is_taken[settled.true] = True, ~self.reusable[settled.true]
            pairs = pairs.where(~(has_object[pairs.predicted] | is_taken[pairs.true]))
        return Pairs.concatenate(rounds)

    def nearest(self, among: Bools) -> tuple[Ints, Floats]:
        """(P,) the object that each prediction overlaps most, in the chosen overlaps, and that IoU; or `NONE` and 0."""
        pairs = self.overlaps.where(among)
        objects, best = np.full(len(self.predicted), NONE), np.zeros(len(self.predicted))
        np.maximum.at(best, pairs.predicted, pairs.ious)
        closest = pairs.where(pairs.ious == best[pairs.predicted])
        np.maximum.at(objects, closest.predicted, closest.true)
        return objects, best


def max_detections(object_counts: Iterable[int], usual: int = COCO_DETECTIONS) -> int:
    """How many predictions of a class are scored in an image: the fullest's labels, up to a multiple of the usual."""
    return usual * max(1, math.ceil(max(object_counts, default=0) / usual))


def flags(rows: Ints, count: int) -> Bools:
    """(count,) true at those rows."""
    flagged = np.zeros(count, bool)
    flagged[rows] = True
    return flagged


def match(
    truth: Sequence[Instances], found: Sequence[Instances], geometry: Geometry = BOXES, sizes: Ints | None = None
) -> Matching:
    """By one geometry, in images of those (I, 2) heights and widths, which boxes do not need.

    A true object that lacks the geometry is a crowd region of its box: it is neither missed nor found falsely. As in
    pycocotools, one with no keypoints excuses a single prediction.
    A prediction that lacks it counts as its box, as in pycocotools.
    """
    sizes = np.zeros((len(truth), 2), np.int64) if sizes is None else sizes
    true, predicted = Instances.concatenate(truth), Instances.concatenate(found)
    true_images, predicted_images = _owners(truth), _owners(found)
    lacking = ~geometry.present(true.column(geometry))
    true, reusable = true.replace(crowd=true.is_crowd | lacking), true.is_crowd | (lacking & geometry.outlines)
    true_column, column = (geometry.or_boxes(side.column(geometry), side.boxes) for side in (true, predicted))
    true_areas = box_areas(true.boxes) if true.areas is None else true.areas
    parts = []
    for (height, width), labels, predictions in zip(sizes.tolist(), _rows(truth), _rows(found), strict=True):
        truth_here = true_column[labels], (height, width), true.is_crowd[labels], true_areas[labels], true.boxes[labels]
        for first in range(predictions.start, predictions.stop, PREDICTIONS_AT_ONCE):
            block = column[first : min(first + PREDICTIONS_AT_ONCE, predictions.stop)]
            ious = geometry.similarity(block, *truth_here)
            rows, columns = np.nonzero(ious > BACKGROUND_IOU)
            parts.append(Pairs(rows + first, columns + labels.start, ious[rows, columns]))
    return Matching(
        true,
        predicted,
        true_images,
        predicted_images,
        true_areas,
        geometry.areas(column, sizes[predicted_images]),
        Pairs.concatenate(parts),
        max_detections(map(len, truth), geometry.scored_per_image),
        reusable,
    )


def _rows(images: Sequence[Instances]) -> Iterator[slice]:
    """Where each image's objects are in the concatenated images."""
    return starmap(slice, pairwise(accumulate(map(len, images), initial=0)))


def _falling_within(groups: Ints, values: Floats) -> Ints:
    """The stable order by group and then by falling value.

    NumPy sorts complex numbers by both parts in one pass, far quicker than `lexsort` if the groups are nearly in order.
    """
    return np.argsort(groups - 1j * values, kind="stable")


def _owners(images: Sequence[Instances]) -> Ints:
    """The index of the image that each object of the concatenated images is in."""
    return np.repeat(np.arange(len(images)), [len(objects) for objects in images])
