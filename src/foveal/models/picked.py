"""The few objects that decoding picks from one image's many candidates."""

from typing import NamedTuple

from torch import Tensor

from foveal.core.instances import Instances

MOST_UNSURE, UNSURE = 100, 0.05


class Picked(NamedTuple):
    """N objects, surest first."""

    boxes: Tensor
    classes: Tensor
    scores: Tensor
    sources: Tensor
    """(N,) the point or query that gave each."""

    def instances(self) -> Instances:
        return Instances(self.boxes.numpy(force=True), self.classes.numpy(force=True), self.scores.numpy(force=True))

    def worth_masks(self) -> "Picked":
        """A mask costs far more than a box, so past the first hundred, unsure objects are left out."""
        count = max(MOST_UNSURE, int((self.scores >= UNSURE).sum()))
        return Picked(*(column[:count] for column in self))
