"""One query for each object, by the Hungarian method (Carion et al., 2020).

A pairing is an integer array on the host that ends in (B, Q): each query's index among the batch's objects, or -1.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from foveal.geometry.arrays import Ints
from foveal.models.detector import Targets
from foveal.models.devices import to_device
from foveal.models.queries.boxes import GIOU_WEIGHT, L1_WEIGHT, box_errors, from_pixels, to_pixels

UNPAIRED = -1
_WORST_COST = 1e6


class Objects(NamedTuple):
    """The N objects of a batch, image after image."""

    boxes: Tensor
    """(N, 4) centred."""
    classes: Tensor
    images: Tensor
    counts: tuple[int, ...]
    background: Callable[[Tensor], Tensor | None] = lambda _: None
    """The targets', for boxes in the pixels of an input of `size`."""
    size: tuple[int, int] = (1, 1)

    @classmethod
    def of(cls, targets: Targets, size: tuple[int, int]) -> "Objects":
        images, slots = to_device(targets.places(), targets.boxes.device)
        boxes = from_pixels(targets.boxes[images, slots], size)
        return cls(boxes, targets.classes[images, slots], images, targets.counts, targets.background, size)

    def counted(self, boxes: Tensor, pairs: "Pairs") -> Tensor | None:
        """(..., B, Q, K or 1) 1 for the scores of paired centred boxes, and for the background. None if all count."""
        if (background := self.background(to_pixels(boxes.detach(), self.size))) is None:
            return None
        clear = background.float()
        return clear.index_put_(pairs.queries, clear.new_ones(()))


class Pairs(NamedTuple):
    """The P pairs of a pairing, on the device."""

    queries: tuple[Tensor, ...]
    """Indexes a tensor whose first dimensions are the pairing's."""
    boxes: Tensor
    """(P, 4), the objects' centred boxes."""
    classes: Tensor

    @classmethod
    def of(cls, pairing: Ints, objects: Objects) -> "Pairs":
        paired = np.nonzero(pairing != UNPAIRED)
        *queries, chosen = to_device(np.stack([*paired, pairing[paired]]), objects.boxes.device)
        return cls(tuple(queries), objects.boxes[chosen], objects.classes[chosen])

    def take(self, stacked: Tensor) -> Tensor:
        """(S, P, ...) from (S, B, Q, ...), where the pairing is one (B, Q) for all S."""
        images, queries = self.queries
        return stacked[:, images, queries]


def focal_cost(chance: Tensor) -> Tensor:
    """By how much the focal loss of a class's score would grow if that class became its target."""
    as_object = -0.25 * (1 - chance).square() * (chance + 1e-8).log()
    as_background = -0.75 * chance.square() * (1 - chance + 1e-8).log()
    return as_object - as_background


@dataclass(frozen=True)
class Matcher:
    class_cost: Callable[[Tensor], Tensor] = focal_cost
    """From the score that a query gives to an object's class."""
    class_weight: float = 2.0
    rounds: int = 1
    """Each gives every object one more query, of those that are left."""

    @torch.no_grad()
    def costs(self, scores: Tensor, boxes: Tensor, objects: Objects) -> Tensor:
        """(S, N, Q): each object against the queries of its own image, for S sets of predictions."""
        l1, giou = box_errors(boxes[:, objects.images], objects.boxes[:, None])
        chances = scores.transpose(2, 3)[:, objects.images, objects.classes]
        return self.class_weight * self.class_cost(chances) + L1_WEIGHT * l1 + GIOU_WEIGHT * giou

    def match(self, scores: Tensor, boxes: Tensor, objects: Objects, further: Tensor | None = None) -> Ints:
        """An (S, B, Q) pairing for (S, B, Q, K) scores and (S, B, Q, 4) boxes. Waits for the device once.

        `further` are (L, N, Q) costs to add for the last L of the S.
        """
        summed = self.costs(scores, boxes, objects)
        if further is not None:
            summed[-len(further) :] += further
        # Any pairing will do for outputs that are not finite: their losses will not be, and the step is skipped.
        costs = summed.nan_to_num(_WORST_COST, _WORST_COST, _WORST_COST).cpu().numpy()
        pairing = np.full(boxes.shape[:3], UNPAIRED)
        first = 0
        for image, count in enumerate(objects.counts):
            for output, cost in enumerate(costs[:, first : first + count]):
                for _ in range(self.rounds):
                    (free,) = np.nonzero(pairing[output, image] == UNPAIRED)
                    chosen, queries = linear_sum_assignment(cost[:, free])
                    pairing[output, image, free[queries]] = first + chosen
            first += count
        return pairing
