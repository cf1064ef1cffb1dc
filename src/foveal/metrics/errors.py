"""The kinds of a detector's errors, and the AP50 that each costs, after Bolya et al., TIDE (2020)."""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

import numpy as np

from foveal.geometry.arrays import Bools, Floats, Ints
from foveal.metrics.matching import MATCH_IOU, NONE, Matching

RECALLS = np.linspace(0, 1, 101)


class Error(IntEnum):
    CLASS = 0
    """Well placed on an object of another class."""
    LOCATION = 1
    """Badly placed on an object of its class."""
    BOTH = 2
    """Badly placed on an object of another class."""
    DUPLICATE = 3
    """On an object that a surer prediction has found."""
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
        agreeing, real = matching.agreeing(), ~matching.crowd[matching.overlaps.true]
        (own, own_iou), (other, other_iou) = matching.nearest(agreeing & real), matching.nearest(~agreeing & real)
        tests_in_turn = {
            NONE: (matching.hits != NONE) | matching.excused(),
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
        return self._flags(self.matching.hits[kept])

    def missed(self, kept: Bools) -> Bools:
        """(T,) the objects that are missed if only those predictions are made."""
        return ~(self.found(kept) | self._flags(self.targets[kept]) | self.matching.crowd)

    @cached_property
    def precisions(self) -> Floats:
        """(K, 101) each class's precision at COCO's recalls; NaN for a class with no objects. The mean is AP50."""
        return self._precisions(self._ranked, self.matching.predicted.classes, self.matching.hits != NONE, self._counts)

    @property
    def ap50(self) -> float:
        return _mean(self.precisions)

    @property
    def uncounted_hits(self) -> int:
        return int(((self.matching.hits != NONE) & ~self._counted).sum())

    def lost_ap(self) -> dict[Error, float]:
        """What AP50 would gain if one kind of error alone were put right. The gains need not add up to all the loss."""
        return {kind: max(0.0, _mean(self._precisions_without(kind)) - self.ap50) for kind in Error}

    def _precisions_without(self, kind: Error) -> Floats:
        matching, ranked = self.matching, self._ranked
        classes, right, counts = matching.predicted.classes.copy(), matching.hits != NONE, self._counts
        if kind == Error.MISSED:
            counts = counts - self._per_class(self.missed(self._counted))
        # Of the errors on an object that is not found, the surest becomes its hit, if it is of this kind.
        # The others of this kind are dropped.
        curable = ranked[self.targets[ranked] != NONE]
        curable = curable[~self.found(self._counted)[self.targets[curable]]]
        surest = curable[np.unique(self.targets[curable], return_index=True)[1]]
        cured = surest[self.kinds[surest] == kind]
        classes[cured], right[cured] = matching.true.classes[self.targets[cured]], True
        return self._precisions(ranked[(self.kinds[ranked] != kind) | right[ranked]], classes, right, counts)

    def _precisions(self, ranked: Ints, classes: Ints, right: Bools, counts: Ints) -> Floats:
        rows = ranked[np.argsort(classes[ranked], kind="stable")]
        bounds = np.searchsorted(classes[rows], np.arange(self.class_count + 1))
        table = np.full((self.class_count, len(RECALLS)), np.nan)
        table[self._counts > 0] = 1  # It stands for a class whose objects were all missed, and are all forgiven.
        for index in np.flatnonzero(counts):
            hits = right[rows[bounds[index] : bounds[index + 1]]].cumsum()
            envelope = np.maximum.accumulate((hits / np.arange(1, len(hits) + 1))[::-1])[::-1]
            table[index] = np.append(envelope, 0)[np.searchsorted(hits / counts[index], RECALLS)]
        return table

    @cached_property
    def _counted(self) -> Bools:
        return ~self.matching.excused() & self.matching.within_cap()

    @cached_property
    def _ranked(self) -> Ints:
        """The predictions that count, surest first."""
        order = np.argsort(-self.matching.scores, kind="stable")
        return order[self._counted[order]]

    @cached_property
    def _counts(self) -> Ints:
        return self._per_class(~self.matching.crowd)

    def _per_class(self, objects: Bools) -> Ints:
        return np.bincount(self.matching.true.classes[objects], minlength=self.class_count)

    def _flags(self, objects: Ints) -> Bools:
        return np.bincount(objects[objects != NONE], minlength=len(self.matching.true)) > 0


def _mean(precisions: Floats) -> float:
    defined = precisions[~np.isnan(precisions)]
    return float(defined.mean()) if defined.size else 0.0
