"""The dynamic soft-label assigner and its losses, from Lyu et al., "RTMDet" (2022)."""

import math

from torch import Tensor

from foveal.models.dense.assignment import (
    Assignment,
    at_object_classes,
    centre_offsets,
    dynamic_k,
    pair_ious,
    points_inside,
)
from foveal.models.dense.grid import Grid
from foveal.models.dense.softplus import softplus
from foveal.models.detector import Loss, Targets
from foveal.models.overlap import EPSILON, giou

MOST_POINTS = 13
"""That one object takes."""
_MOST_CLASS_WEIGHT = 4.0
_MAX_CENTRE_EXPONENT = 30.0  # 10 to a power above 38 overflows fp32


def quality_focal_loss(logits: Tensor, quality: Tensor) -> Tensor:
    """Element by element. From Li et al., "Generalized Focal Loss" (2020)."""
    return (softplus(logits) - logits * quality) * (quality - logits.sigmoid()).square()


def _as_background(logits: Tensor) -> Tensor:
    """The quality focal loss at a quality of 0."""
    return softplus(logits) * logits.sigmoid().square()


def soft_label_assigner(
    logits: Tensor, boxes: Tensor, grid: Grid, targets: Targets, least_side: float = 0
) -> Assignment:
    """(B, P, K) class logits and (B, P, 4) boxes. Costs are (B, M, P): no tensor has both objects and classes."""
    allowed = points_inside(grid, targets, least_side).amax(dim=1, keepdim=True) * targets.present[..., None].float()
    ious = pair_ious(boxes, targets)
    as_background = _as_background(logits)
    cost = at_object_classes(as_background.sum(dim=2, keepdim=True) - as_background, targets)
    cost += quality_focal_loss(at_object_classes(logits, targets), ious)
    cost.sub_((ious + EPSILON).log_(), alpha=3)
    x, y = centre_offsets(grid, targets)
    cells_away = x.square_().addcmul_(y, y).sqrt_()
    cost += cells_away.sub_(3).clamp_(max=_MAX_CENTRE_EXPONENT).mul_(math.log(10)).exp_()
    return dynamic_k(cost, ious, allowed, MOST_POINTS)


def class_weights_for(counts: Tensor) -> Tensor:
    """A short run ends before a rare class has had its turn, so it counts for more: the root of its rarity."""
    return (counts.max() / counts.clamp(min=1)).sqrt().clamp(max=_MOST_CLASS_WEIGHT)


def soft_label_losses(
    logits: Tensor,
    boxes: Tensor,
    grid: Grid,
    assignment: Assignment,
    targets: Targets,
    class_weights: Tensor | None = None,
) -> dict[str, Loss]:
    """The (K,) `class_weights` multiply all that concerns each class."""
    class_weights = logits.new_ones(logits.shape[2]) if class_weights is None else class_weights
    own_weights = class_weights[targets.classes].gather(1, assignment.objects)
    # Every logit is first charged as background, and the one that has a target is then put right.
    own = assignment.own_class(logits, targets)
    correction = own_weights * (quality_focal_loss(own, assignment.quality) - _as_background(own))
    charged = _as_background(logits)
    if (counted := assignment.counted(boxes, grid.points, targets)) is not None:
        charged = charged * counted
    classes = charged @ class_weights + correction * assignment.positive
    if targets.drop_loss is not None:
        classes = classes * (assignment.positive | _near_labels(boxes.detach(), targets, targets.drop_loss))
    weights = own_weights * assignment.quality
    misfit = weights * (1 - giou(boxes, assignment.boxes(targets)))
    return {"class": Loss(classes.sum(), weights.sum()), "box": Loss(2 * misfit.sum(), weights.sum())}


def _near_labels(boxes: Tensor, targets: Targets, iou: float) -> Tensor:
    """(B, P) the boxes that DropLoss (Wang et al., 2023) still charges: all, in an image with no labels."""
    return (pair_ious(boxes, targets).amax(dim=1) > iou) | ~targets.present[:, :1]
