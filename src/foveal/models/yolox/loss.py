"""What YOLOX's head gives, the SimOTA assigner, and the loss. B images, P points, K classes."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from foveal.models.dense.assignment import (
    Assignment,
    assign,
    at_object_classes,
    centre_offsets,
    dynamic_k,
    pair_ious,
    rows_at,
)
from foveal.models.dense.detector import MAX_LOG_CELLS
from foveal.models.dense.grid import Grid
from foveal.models.dense.softplus import softplus
from foveal.models.detector import Loss, Targets
from foveal.models.overlap import iou

_MOST_POINTS = 10
"""That one object takes."""
_NEAR_CELLS = 1.5
_FAR_PENALTY = 1e6
_MIN_LOG = -100.0


class YoloxOutputs(NamedTuple):
    logits: Tensor
    """(B, P, K)."""
    objectness: Tensor
    """(B, P) logits."""
    codes: Tensor
    """(B, P, 4) a box's centre from its cell's top left corner, and the logarithms of its sides, in cells."""
    grid: Grid
    """The cells' centres."""

    def boxes(self) -> Tensor:
        """(B, P, 4)."""
        strides = self.grid.strides[:, None]
        centres = self.grid.points + (self.codes[..., :2] - 0.5) * strides
        halves = self.codes[..., 2:].clamp(max=MAX_LOG_CELLS).exp() * (strides / 2)
        return torch.cat([centres - halves, centres + halves], dim=2)

    def scores(self) -> Tensor:
        """(B, P, K)."""
        return self.logits.sigmoid() * self.objectness.sigmoid()[..., None]


def encode_boxes(boxes: Tensor, grid: Grid) -> Tensor:
    """The codes with which the grid's points would give these (B, P, 4) boxes."""
    strides = grid.strides[:, None]
    centres, sides = (boxes[..., :2] + boxes[..., 2:]) / 2, boxes[..., 2:] - boxes[..., :2]
    return torch.cat([(centres - grid.points) / strides + 0.5, (sides / strides + 1e-8).log()], dim=2)


def simota_assigner(scores: Tensor, boxes: Tensor, grid: Grid, targets: Targets) -> Assignment:
    """(B, P, K) scores, objectness included, and (B, P, 4) boxes. Candidates are near some object's centre."""
    present = targets.present[..., None].float()
    x, y = centre_offsets(grid, targets)
    near = (_NEAR_CELLS - torch.maximum(x.abs_(), y.abs_())).relu_().sign_().mul_(present)
    ious = pair_ious(boxes, targets)
    chances = scores.sqrt()
    log_present, log_absent = chances.log().clamp_(min=_MIN_LOG), (1 - chances).log_().clamp_(min=_MIN_LOG)
    cost = at_object_classes(log_absent - log_absent.sum(dim=2, keepdim=True) - log_present, targets)
    cost.sub_((ious + 1e-8).log_(), alpha=3).add_(1 - near, alpha=_FAR_PENALTY)
    return dynamic_k(cost, ious, near.amax(dim=1, keepdim=True) * present, _MOST_POINTS)


def _objectness_loss(outputs: YoloxOutputs, positive: Tensor, counted: Tensor | None) -> Tensor:
    """Where a class is not labelled there may be an object, so only the scores of the others are known to be 0."""
    whole = None if counted is None else counted.amin(dim=2)
    loss = F.binary_cross_entropy_with_logits(outputs.objectness, positive, whole, reduction="sum")
    if counted is None or counted.shape[2] == 1:
        return loss
    # -log(1 - sigmoid(a) sigmoid(b)), which is softplus(-log(exp(-a) + exp(-b) + exp(-a - b))).
    objectness, logits = outputs.objectness[..., None], outputs.logits
    odds = -torch.logaddexp(-objectness, softplus(-objectness) - logits)
    return loss + (softplus(odds) * (counted - counted.amin(dim=2, keepdim=True))).sum()


def yolox_losses(outputs: YoloxOutputs, targets: Targets) -> dict[str, Loss]:
    boxes = outputs.boxes()
    with torch.no_grad():
        assignment = assign(simota_assigner, outputs.scores(), boxes, outputs.grid, targets)
    positive, wanted = assignment.positive.float(), assignment.boxes(targets)
    points, chosen = assignment.narrowed(_MOST_POINTS * targets.boxes.shape[1])
    logits = rows_at(outputs.logits, points)
    cross_entropy = softplus(logits).sum(dim=2) - chosen.quality * chosen.own_class(logits, targets)
    counted = assignment.counted(boxes, outputs.grid.points, targets)
    totals = {
        "class": (cross_entropy * chosen.positive).sum(),
        "box": 5 * ((1 - iou(boxes, wanted).square()) * positive).sum(),
        "objectness": _objectness_loss(outputs, positive, counted),
        "l1": ((outputs.codes - encode_boxes(wanted, outputs.grid)).abs() * positive[..., None]).sum(),
    }
    count = positive.sum()
    return {name: Loss(total, count) for name, total in totals.items()}
