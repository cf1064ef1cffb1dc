"""The kinds of a detector's errors, and the AP50 that each costs, after Bolya et al., TIDE (2020)."""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

import numpy as np

from foveal.geometry.arrays import Bools, Floats, Ints
from foveal.metrics.coco import defined_mean, precision_at_recalls
from foveal.metrics.matching import MATCH_IOU, NONE, Matching, flags


class Error(IntEnum):
    CLASS = 0
    """Well placed on an object of another class."""
    LOCATION = 1
    """Badly placed on an object of its class."""
    BOTH = 2
    """Badly placed on an object of another class."""
    DUPLICATE = 3
    """On an object that a more confident prediction has found."""
    BACKGROUND = 4
    MISSED = 5
    """An object that is not found, and that no error of class or of location is on."""


@dataclass(frozen=True, eq=False)
class Errors:
    matching: Matching
    class_count: int
    kinds: Ints
    """(P,) each prediction's `Error`, or `NONE` where it is right or lies in a crowd region."""
    targets: Ints
    """(P,) the object that an error of class or of location is on, or `NONE`."""

    @classmethod
    def of(cls, matching: Matching, class_count: int) -> "Errors":
        same, real = matching.same_class, ~matching.crowd[matching.overlaps.true]
        (own, own_iou), (other, other_iou) = matching.nearest(same & real), matching.nearest(~same & real)
        tests_in_turn = {
            NONE: matching.right | matching.in_crowd,
            Error.LOCATION: (own != NONE) & (own_iou < MATCH_IOU),
            Error.CLASS: other_iou >= MATCH_IOU,
            Error.DUPLICATE: own != NONE,
            Error.BOTH: other != NONE,
        }
        kinds = np.select(list(tests_in_turn.values()), list(tests_in_turn), Error.BACKGROUND)
        targets = np.select([kinds == Error.LOCATION, kinds == Error.CLASS], [own, other], NONE)
        return cls(matching, class_count, kinds, targets)

    def found(self, kept: Bools) -> Bools:
        """(T,) the objects that the kept predictions find."""
        matches = self.matching.matches
        return flags(matches.true[kept[matches.predicted]], len(self.matching.true))

    def missed(self, kept: Bools) -> Bools:
        """(T,) the objects that are missed if only those predictions are made."""
        targeted = flags(self.targets[kept & (self.targets != NONE)], len(self.matching.true))
        return ~(self.found(kept) | targeted | self.matching.crowd)

    @cached_property
    def precisions(self) -> Floats:
        """(K, 101) each class's precision at COCO's recalls; NaN for a class with no objects. The mean is AP50."""
        return self._precisions_without()

    @property
    def ap50(self) -> float:
        return defined_mean(self.precisions) or 0.0

    def lost_ap(self) -> dict[Error, float]:
        """What AP50 would gain if one kind of error alone were put right. The gains need not add up to all the loss."""
        return {kind: max(0.0, (defined_mean(self._precisions_without(kind)) or 0.0) - self.ap50) for kind in Error}

    def _precisions_without(self, *kinds: Error) -> Floats:
        matching, order = self.matching, self._by_confidence
        classes, right, of_kind = matching.predicted.classes.copy(), matching.right.copy(), np.isin(self.kinds, kinds)
        # Of the errors on an object that is not found, the most confident becomes its hit, if it is of this kind.
        # The others of this kind are dropped.
        curable = order[self.targets[order] != NONE]
        curable = curable[~self.found(matching.counted)[self.targets[curable]]]
        first = curable[np.unique(self.targets[curable], return_index=True)[1]]
        cured = first[of_kind[first]]
        classes[cured], right[cured] = matching.true.classes[self.targets[cured]], True
        forgiven = self.missed(matching.counted) & (Error.MISSED in kinds)
        counts = np.bincount(matching.true.classes[~matching.crowd & ~forgiven], minlength=self.class_count)
        order = order[np.argsort(classes[order], kind="stable")]
        table = precision_at_recalls(classes[order], (right | ~of_kind)[order], right[order], counts)
        # A class whose objects were all missed, and are all forgiven, is perfect.
        table[flags(matching.true.classes[forgiven], self.class_count) & (counts == 0)] = 1
        return table

    @cached_property
    def _by_confidence(self) -> Ints:
        """The predictions that count."""
        order = np.argsort(-self.matching.scores, kind="stable")
        return order[self.matching.counted[order]]
