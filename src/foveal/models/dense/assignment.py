"""What dense assigners share. B images, M objects, P points, K classes.

Nothing here asks the device for a value, so a GPU never waits for the host. Masks over (object, point) pairs are
floats, 0 or 1, because a CPU multiplies several times faster than it compares and selects.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from foveal.models.dense.grid import Grid
from foveal.models.detector import Targets
from foveal.models.overlap import iou

MAX_PAIRS = 1 << 24
"""(Object, point) pairs costed at once. Batches with more go through in groups of images, which bounds memory."""
MAX_PAIRS_ON_CPU = 1 << 18
"""Few enough to stay in the processor's cache."""
_FORBIDDEN = 1e36
"""Added to the cost of a pair that may not be chosen. Real costs must stay below half of it."""


class Assignment(NamedTuple):
    objects: Tensor
    """(B, P) the object that each point answers for; meaningless where it is not positive."""
    positive: Tensor
    """(B, P)."""
    quality: Tensor
    """(B, P) the score that a positive point should give its object's class; 0 elsewhere."""

    def boxes(self, targets: Targets) -> Tensor:
        """(B, P, 4)."""
        return rows_at(targets.boxes, self.objects)

    def own_class(self, logits: Tensor, targets: Targets) -> Tensor:
        """(B, P, K) logits to (B, P): each point's logit for its object's class."""
        return logits.gather(2, targets.classes.gather(1, self.objects)[..., None])[..., 0]

    def counted(self, boxes: Tensor, points: Tensor | None, targets: Targets) -> Tensor | None:
        """(B, P, K or 1) 1 for the scores of points that have an object, and for the background. None if all count."""
        background = targets.background(boxes, points)
        return None if background is None else (self.positive[..., None] | background).float()

    def narrowed(self, most: int) -> tuple[Tensor, "Assignment"]:
        """(B, N) points that include every positive, given that no image has more than `most`, and their part."""
        points = self.positive.float().topk(min(most, self.positive.shape[1]), sorted=False).indices
        return points, Assignment(*(column.gather(1, points) for column in self))


Assigner = Callable[[Tensor, Tensor, Grid, Targets], Assignment]
"""Takes (B, P, K) class outputs and (B, P, 4) predicted boxes."""


@torch.no_grad()
def assign(
    assigner: Assigner, classes: Tensor, boxes: Tensor, grid: Grid, targets: Targets, most_pairs: int | None = None
) -> Assignment:
    """Run an assigner over the batch, in as few groups of images as the memory bound allows."""
    most_pairs = most_pairs or (MAX_PAIRS_ON_CPU if boxes.is_cpu else MAX_PAIRS)
    group = max(1, most_pairs // (targets.boxes.shape[1] * boxes.shape[1]))
    # The same values, stored coordinate by coordinate, so that operations on pairs are vectorised.
    boxes = boxes.transpose(1, 2).contiguous().transpose(1, 2)
    grid = grid._replace(points=grid.points.T.contiguous().T)
    parts = []
    for start in range(0, len(boxes), group):
        images = slice(start, start + group)
        parts.append(assigner(classes[images], boxes[images], grid, targets.of_images(images)))
    return Assignment(*(torch.cat(column) for column in zip(*parts, strict=True)))


def rows_at(values: Tensor, indices: Tensor) -> Tensor:
    """The (B, N, C) rows of (B, P, C) values at (B, N) indices."""
    rows = indices + torch.arange(len(values), device=values.device)[:, None] * values.shape[1]
    return values.flatten(0, 1).index_select(0, rows.flatten()).view(*rows.shape, values.shape[2])


def at_object_classes(values: Tensor, targets: Targets) -> Tensor:
    """(B, P, K) values to (B, M, P): each point's value for each object's class."""
    return rows_at(values.transpose(1, 2).contiguous(), targets.classes)


def pair_ious(boxes: Tensor, targets: Targets) -> Tensor:
    """(B, M, P) each object's IoU with each of the (B, P, 4) boxes."""
    return iou(targets.boxes[:, :, None], boxes[:, None])


def points_inside(grid: Grid, targets: Targets, least_side: float = 0) -> Tensor:
    """(B, M, P) 1 where a point lies strictly inside an object, grown to the least side. Padding contains none."""
    boxes = targets.boxes
    if least_side:
        margins = (least_side - (boxes[..., 2:] - boxes[..., :2])).relu() * targets.present[..., None] / 2
        boxes = boxes + torch.cat([-margins, margins], dim=2)
    left, top, right, bottom = boxes[..., None].unbind(2)
    levels = []
    for x, y in grid.axes:
        in_columns, in_rows = ((x > left) & (x < right)).float(), ((y > top) & (y < bottom)).float()
        levels.append((in_rows[..., None] * in_columns[..., None, :]).flatten(2))
    return torch.cat(levels, dim=2)


def centre_offsets(grid: Grid, targets: Targets) -> tuple[Tensor, Tensor]:
    """(B, M, P) x and y of each point, measured from each object's centre in cells of the point's level."""
    x, y = grid.points.T
    centres = (targets.boxes[..., :2] + targets.boxes[..., 2:]) / 2 if targets.centres is None else targets.centres
    centre_x, centre_y = centres[..., None].unbind(2)
    return (x - centre_x).div_(grid.strides), (y - centre_y).div_(grid.strides)


def settle_claims(points: Tensor, claimed: Tensor, merit: Tensor) -> tuple[Tensor, Tensor]:
    """Each point's (B, P) object and whether it has one, when objects claim some of their (B, M, N) `points`.

    A point that several claim goes to the first object with the highest (B, M, P) merit, even one that did not.
    """
    count = merit.shape[1]
    numbers = torch.arange(count, device=merit.device)[:, None]
    blank = torch.zeros_like(merit[:, 0], dtype=torch.long)
    claims = blank.scatter_add(1, points.flatten(1), claimed.flatten(1).long())
    only_claimant = blank.scatter_add(1, points.flatten(1), (numbers * claimed).flatten(1))
    # An argmax, spelt so that a CPU vectorises it: all but the best objects are pushed past the last number.
    behind = (merit.amax(dim=1, keepdim=True) - merit).sign_()
    best = behind.mul_(count).add_(numbers.float()).amin(dim=1).long().clamp_(0, count - 1)
    return torch.where(claims > 1, best, only_claimant), claims > 0


def dynamic_k(cost: Tensor, ious: Tensor, allowed: Tensor, pool: int) -> Assignment:
    """Each object takes its k cheapest allowed points, k being the sum of its `pool` best IoUs with those.

    All three are (B, M, P). A point that several objects take goes to the cheapest of all objects. The quality is
    the IoU. From Ge et al., "YOLOX" (2021).
    """
    pool = min(pool, cost.shape[2])
    merit = (allowed - 1.0).mul_(_FORBIDDEN).sub_(cost)
    wanted = (ious * allowed).topk(pool, sorted=False).values.sum(dim=2, keepdim=True).floor().clamp(min=1)
    best, points = merit.topk(pool)
    claimed = (torch.arange(pool, device=cost.device) < wanted) & (best > -_FORBIDDEN / 2)
    objects, positive = settle_claims(points, claimed, merit)
    return Assignment(objects, positive, ious.gather(1, objects[:, None])[:, 0] * positive)
