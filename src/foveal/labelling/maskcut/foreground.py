"""What the objects of a whole set have in common, which no one image shows."""

from dataclasses import dataclass

import numpy as np
import scipy.linalg

from foveal.core.instances import Instances
from foveal.geometry.arrays import Floats
from foveal.labelling.maskcut.patches import coverage

LEAST_SCORE = 0.2
"""Of a first mask that is learnt from."""
_RIDGE = 10.0


@dataclass(frozen=True)
class ForegroundProbe:
    """A ridge regression from a patch's token to the share of it that first masks cover.

    It is held as its normal equations, so that images can be added to it and taken out again.
    """

    gram: Floats
    """(C, C)."""
    moment: Floats
    """(C,)."""

    @classmethod
    def of(cls, tokens: Floats, objects: Instances) -> "ForegroundProbe":
        """From one image's (H, W, C) tokens. It counts for as much as its best mask scores."""
        objects = objects[objects.confidence >= LEAST_SCORE]
        target = (coverage(objects, tokens.shape[:2]) * objects.confidence[:, None, None]).max(axis=0, initial=0)
        flat = tokens.reshape(target.size, -1)
        return cls(flat.T @ flat * objects.confidence.max(initial=0), target.ravel() @ flat)

    def __add__(self, other: "ForegroundProbe") -> "ForegroundProbe":
        return ForegroundProbe(self.gram + other.gram, self.moment + other.moment)

    def __sub__(self, other: "ForegroundProbe") -> "ForegroundProbe":
        return ForegroundProbe(self.gram - other.gram, self.moment - other.moment)

    def __call__(self, tokens: Floats) -> Floats:
        """(H, W) from 0 to 1, for (H, W, C) tokens."""
        weights = scipy.linalg.solve(self.gram + _RIDGE * np.eye(len(self.gram)), self.moment, assume_a="pos")
        return np.asarray((tokens @ weights).clip(0, 1), np.float32)
