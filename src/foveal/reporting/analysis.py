"""What a model's predictions say about its errors and about the labels."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from foveal.core.classes import ANY_OBJECT
from foveal.core.instances import Instances
from foveal.geometry import BOXES
from foveal.geometry.arrays import Floats, Ints
from foveal.labels.dataset import Split
from foveal.metrics.detection import Metrics, as_one_class, deciding_geometry, scored_geometries
from foveal.metrics.errors import Error, Errors
from foveal.metrics.matching import NONE, match
from foveal.metrics.operating_point import rates_by_threshold, thresholds_at
from foveal.metrics.suspects import find_suspects

_SUSPECT_SHARE_OF_THRESHOLD, _LEAST_SUSPECT_SCORE = 0.8, 0.2
"""A poor model's threshold is so low that reaching it is no sign of confidence."""
_LEAST_AP50_TO_CHECK_LABELS = 0.6


class Faults(NamedTuple):
    """F errors at the operating point: the wrong predictions, then the missed objects."""

    images: Ints
    classes: Ints
    kinds: Ints
    boxes: Floats


class Analysis:
    def __init__(self, split: Split, found: Sequence[Instances], class_agnostic: bool, metrics: Metrics) -> None:
        self.split, self.classes = split, split.class_map
        self.geometry = deciding_geometry(metrics).of(split.class_map.skeleton)
        self.thresholds = thresholds_at(metrics["operating_point"])
        truth = split.labels(scored_geometries(metrics))
        if class_agnostic:
            truth, found, self.classes = as_one_class(truth), as_one_class(found), ANY_OBJECT
        self.box_matching = match(truth, found)
        by_boxes = self.geometry is BOXES
        self.matching = self.box_matching if by_boxes else match(truth, found, self.geometry, split.sizes)
        self.errors = Errors.of(self.matching, len(self.classes))
        self.lost_ap = self.errors.lost_ap()
        self.rates = rates_by_threshold(self.box_matching)
        self.kept = self.thresholds.reached_by(self.matching.predicted)
        self.missed = self.errors.missed(self.kept)
        confident = max(_LEAST_SUSPECT_SCORE, _SUSPECT_SHARE_OF_THRESHOLD * self.thresholds.common)
        self.suspects = find_suspects(self.box_matching, confident)

    @property
    def kinds(self) -> list[Error]:
        """Those that are possible with this many classes."""
        return [kind for kind in Error if len(self.classes) > 1 or kind not in (Error.CLASS, Error.BOTH)]

    @property
    def can_check_labels(self) -> bool:
        return self.errors.ap50 >= _LEAST_AP50_TO_CHECK_LABELS

    @cached_property
    def faults(self) -> Faults:
        matching, wrong, missed = self.matching, self.kept & (self.errors.kinds != NONE), self.missed
        return Faults(
            np.concatenate([matching.predicted_images[wrong], matching.true_images[missed]]),
            np.concatenate([matching.predicted.classes[wrong], matching.true.classes[missed]]),
            np.concatenate([self.errors.kinds[wrong], np.full(missed.sum(), Error.MISSED)]),
            np.concatenate([matching.predicted.boxes[wrong], matching.true.boxes[missed]]),
        )

    @cached_property
    def fault_counts(self) -> Ints:
        """(classes, kinds)."""
        cells = self.faults.classes * len(Error) + self.faults.kinds
        return np.bincount(cells, minlength=len(self.classes) * len(Error)).reshape(-1, len(Error))

    @cached_property
    def strong_suspects(self) -> int:
        """How many are as confident as the top three quarters of the model's right predictions."""
        right = self.box_matching.scores[self.kept & self.box_matching.right]
        if not self.can_check_labels or not len(right):
            return 0
        usual = np.quantile(right, 0.25)
        return sum(bool(suspect.suspicion >= usual) for suspect in self.suspects)
