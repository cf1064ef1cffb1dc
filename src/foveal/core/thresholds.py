"""The scores from which a model reports objects."""

from typing import NamedTuple

import numpy as np

from foveal.core.classes import ClassMap
from foveal.core.instances import Instances
from foveal.geometry.arrays import Bools, Floats, Ints


class Thresholds(NamedTuple):
    common: float
    """The best single one for all classes."""
    by_class: tuple[float, ...] = ()
    """By class index. A class past its end has the common one, so `Thresholds(0.5)` holds for all."""
    recall_targets: dict[str, float] = {}  # noqa: RUF012
    """By name, for the classes whose threshold was fitted for a recall."""

    @property
    def lowest(self) -> float:
        return min((self.common, *self.by_class))

    def of(self, classes: Ints) -> Floats:
        """(N,) for these class indices."""
        return np.array([*self.by_class, self.common]).take(classes, mode="clip")

    def reached_by(self, objects: Instances) -> Bools:
        """(N,) the objects that are reported. Scores are 32-bit, and one of 0.7 must reach a threshold of 0.7."""
        return np.asarray(objects.confidence >= self.of(objects.classes).astype(np.float32))

    def reindexed(self, own: ClassMap, other: ClassMap) -> "Thresholds":
        """For the classes of another map, which are matched by name."""
        moved = dict(zip(own.indices_in(other).tolist(), self.by_class, strict=False))
        return self._replace(by_class=tuple(moved.get(index, self.common) for index in range(len(other))))
