"""What dense assigners share. B images, M objects, P points, K classes."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from foveal.models.dense.grid import Grid
from foveal.models.detector import Targets

MAX_PAIRS = 1 << 22
"""(Object, point) pairs costed at once. Batches with more go through in groups of images, which bounds memory."""


class Assignment(NamedTuple):
    objects: Tensor
    """(B, P) the object that each point answers for; meaningless where it is not positive."""
    positive: Tensor
    """(B, P)."""
    quality: Tensor
    """(B, P) the score that a positive point should give its object's class; 0 elsewhere."""

    def boxes(self, targets: Targets) -> Tensor:
        """(B, P, 4)."""
        return torch.take_along_dim(targets.boxes, self.objects[..., None], dim=1)

    def class_scores(self, targets: Targets, class_count: int) -> Tensor:
        """(B, P, K) the quality at each point's class and 0 at the others."""
        classes = targets.classes.gather(1, self.objects)[..., None]
        scores = self.quality.new_zeros((*self.quality.shape, class_count))
        return scores.scatter_(2, classes, self.quality[..., None])


Assigner = Callable[[Tensor, Tensor, Grid, Targets], Assignment]
"""Takes (B, P, K) class outputs and (B, P, 4) predicted boxes."""


@torch.no_grad()
def assign(assigner: Assigner, classes: Tensor, boxes: Tensor, grid: Grid, targets: Targets) -> Assignment:
    """Run an assigner over the batch, in as few groups of images as the memory bound allows."""
    group = max(1, MAX_PAIRS // (targets.boxes.shape[1] * boxes.shape[1]))
    parts = []
    for start in range(0, len(boxes), group):
        images = slice(start, start + group)
        counts = targets.counts[images]
        used = (images, slice(max(1, *counts)))
        trimmed = Targets(targets.boxes[used], targets.classes[used], targets.present[used], counts)
        parts.append(assigner(classes[images], boxes[images], grid, trimmed))
    return Assignment(*(torch.cat(column) for column in zip(*parts, strict=True)))


def points_inside(grid: Grid, targets: Targets) -> Tensor:
    """(B, M, P) whether each point lies strictly inside each object. Padding contains none."""
    x, y = grid.points.T.contiguous()
    left, top, right, bottom = targets.boxes[..., None].unbind(2)
    return (x > left) & (x < right) & (y > top) & (y < bottom)


def at_object_classes(values: Tensor, targets: Targets) -> Tensor:
    """(B, P, K) values to (B, M, P): each point's value for each object's class."""
    images = torch.arange(len(values), device=values.device)[:, None]
    return values.transpose(1, 2)[images, targets.classes]


def dynamic_k(cost: Tensor, ious: Tensor, allowed: Tensor, pool: int) -> Assignment:
    """Each object takes its k cheapest allowed points, k being the sum of its `pool` best IoUs with those.

    All three are (B, M, P). A point that several objects take goes to the cheapest of all objects. The quality is
    the IoU. From Ge et al., "YOLOX" (2021).
    """
    pool = min(pool, cost.shape[2])
    cost = cost.masked_fill(~allowed, torch.inf)
    wanted = (ious * allowed).topk(pool, sorted=False).values.sum(dim=2, keepdim=True).floor().clamp(min=1)
    cheapest, points = cost.topk(pool, largest=False)
    taken = (torch.arange(pool, device=cost.device) < wanted) & (cheapest < torch.inf)
    owners = torch.arange(cost.shape[1], device=cost.device)[:, None] * taken
    blank = torch.zeros_like(cost[:, 0], dtype=torch.long)
    takers = blank.scatter_add(1, points.flatten(1), taken.flatten(1).long())
    only_taker = blank.scatter_add(1, points.flatten(1), owners.flatten(1))
    objects = torch.where(takers > 1, cost.min(dim=1).indices, only_taker)
    return Assignment(objects, takers > 0, torch.where(takers > 0, ious.gather(1, objects[:, None])[:, 0], 0))
