"""The dynamic soft-label assigner and its losses, from Lyu et al., "RTMDet" (2022)."""

import torch
import torch.nn.functional as F
from torch import Tensor

from foveal.models.dense.assignment import Assignment, at_object_classes, dynamic_k, points_inside
from foveal.models.dense.grid import Grid
from foveal.models.detector import Loss, Targets
from foveal.models.overlap import EPSILON, giou, iou

_MAX_CENTRE_EXPONENT = 30.0  # 10 to a power above 38 overflows fp32


def quality_focal_loss(logits: Tensor, quality: Tensor) -> Tensor:
    """Element by element. From Li et al., "Generalized Focal Loss" (2020)."""
    return (F.softplus(logits) - logits * quality) * (quality - logits.sigmoid()).square()


def soft_label_assigner(logits: Tensor, boxes: Tensor, grid: Grid, targets: Targets) -> Assignment:
    """(B, P, K) class logits and (B, P, 4) boxes. Costs are (B, M, P): no tensor has both objects and classes."""
    allowed = points_inside(grid, targets).any(dim=1, keepdim=True) & targets.present[..., None]
    ious = iou(targets.boxes[:, :, None], boxes.permute(2, 0, 1).contiguous().permute(1, 2, 0)[:, None])
    as_background = quality_focal_loss(logits, logits.new_zeros(()))
    other_classes = as_background.sum(dim=2, keepdim=True) - as_background
    cost = quality_focal_loss(at_object_classes(logits, targets), ious) + at_object_classes(other_classes, targets)
    centre_x, centre_y = ((targets.boxes[..., :2] + targets.boxes[..., 2:]) / 2)[..., None].unbind(2)
    x, y = grid.points.T.contiguous()
    cells_away = torch.hypot(x - centre_x, y - centre_y) / grid.strides
    cost += 10 ** (cells_away - 3).clamp(max=_MAX_CENTRE_EXPONENT) - 3 * (ious + EPSILON).log()
    return dynamic_k(cost, ious, allowed, pool=13)


def soft_label_losses(logits: Tensor, boxes: Tensor, assignment: Assignment, targets: Targets) -> dict[str, Loss]:
    count = assignment.quality.sum()
    classes = quality_focal_loss(logits, assignment.class_scores(targets, logits.shape[2]))
    misfit = assignment.quality * (1 - giou(boxes, assignment.boxes(targets)))
    return {"class": Loss(classes.sum(), count), "box": Loss(2 * misfit.sum(), count)}
