"""The few objects that decoding picks from one image's many candidates."""

from typing import NamedTuple

import numpy as np
from torch import Tensor

from foveal.core.instances import Instances
from foveal.core.masks import mask_array
from foveal.core.soft_masks import SoftMask


class Picked(NamedTuple):
    """N objects, surest first."""

    boxes: Tensor
    classes: Tensor
    scores: Tensor
    sources: Tensor
    """(N,) the point or query that gave each."""

    def instances(self) -> Instances:
        return Instances(self.boxes.numpy(force=True), self.classes.numpy(force=True), self.scores.numpy(force=True))

    def with_masks(self, logits: Tensor, size: tuple[int, int] | None, cropped: bool) -> Instances:
        """(N, h, w) logits tile an input of that height and width or, with no size, each object's own box.

        `cropped` masks end at their boxes.
        """
        objects = self.instances()
        extents = objects.boxes if size is None else np.tile(np.float32([0, 0, size[1], size[0]]), (len(objects), 1))
        masks = map(SoftMask, logits.float().numpy(force=True), extents, objects.boxes if cropped else extents)
        return objects.replace(masks=mask_array(masks))
