"""What YOLOv8's head gives, the task-aligned assigner (Feng et al., 2021), and the loss. B images, P points."""

from typing import NamedTuple

import torch
from torch import Tensor

from foveal.models.dense import inside
from foveal.models.dense.assignment import Assignment, assign, at_object_classes, points_inside, rows_at, settle_claims
from foveal.models.dense.grid import Grid, boxes_from_distances
from foveal.models.dense.softplus import softplus
from foveal.models.detector import Loss, Targets
from foveal.models.overlap import ciou

BINS = 16
_MOST_POINTS = 10
"""That one object takes."""
_MOST_PAIRS_TO_LIST_FROM = 1 << 22


class Yolov8Outputs(NamedTuple):
    logits: Tensor
    """(B, P, K), for K classes."""
    bins: Tensor
    """(B, P, 4 x BINS) logits that the left, top, right and bottom edges lie 0, 1, 2, ... cells from the point."""
    grid: Grid
    size: tuple[int, int] = (0, 0)
    regions: Tensor | None = None

    def boxes(self) -> Tensor:
        """(B, P, 4)."""
        cells = mean_distances(self.bins.unflatten(2, (4, BINS)).softmax(dim=3))
        return boxes_from_distances(self.grid.points, cells * self.grid.strides[:, None])


def mean_distances(chances: Tensor) -> Tensor:
    """(..., BINS) probabilities to (...) cells. Not a matrix product, which autocast would coarsen."""
    return (chances * torch.arange(BINS, dtype=chances.dtype, device=chances.device)).sum(dim=-1)


def task_aligned_assigner(logits: Tensor, boxes: Tensor, grid: Grid, targets: Targets) -> Assignment:
    """Each object takes the points inside it that have the best alignment, score^0.5 x CIoU^6.

    A point's quality is its alignment, scaled so that the object's best point gets the object's best CIoU.
    """
    overlaps = ciou(targets.boxes[:, :, None], boxes[:, None]).relu_().mul_(points_inside(grid, targets))
    alignments = _alignments(at_object_classes(logits, targets), overlaps)
    best, points = alignments.topk(min(_MOST_POINTS, alignments.shape[2]), sorted=False)
    objects, positive = settle_claims(points, best > 0, overlaps)
    overlap, alignment = (pairs.gather(1, objects[:, None])[:, 0] * positive for pairs in (overlaps, alignments))
    return _with_quality(objects, positive, overlap, alignment, targets)


def listed_task_aligned_assigner(logits: Tensor, boxes: Tensor, grid: Grid, targets: Targets) -> Assignment:
    """The same from only the pairs that can be chosen, which on a CPU is many times as fast."""
    pairs, (images, point_count, class_count) = inside.Inside.of(grid, targets), logits.shape
    true, predicted = (
        torch.stack([edge.flatten().index_select(0, rows) for edge in own.unbind(2)]).T
        for own, rows in ((targets.boxes, pairs.objects), (boxes, pairs.points))
    )
    overlaps = ciou(true, predicted).relu_()
    alignments = _alignments(logits.take(pairs.points * class_count + targets.classes.take(pairs.objects)), overlaps)
    won = pairs.winners(pairs.best(alignments, _MOST_POINTS), overlaps, images * point_count)

    def by_point(values: Tensor) -> Tensor:
        return values.new_zeros(images, point_count).put_(pairs.points[won], values)

    objects, positive = pairs.objects[won] % targets.boxes.shape[1], torch.ones_like(won, dtype=torch.bool)
    return _with_quality(
        by_point(objects), by_point(positive), by_point(overlaps[won]), by_point(alignments[won]), targets
    )


def _alignments(logits: Tensor, overlaps: Tensor) -> Tensor:
    return logits.sigmoid_().sqrt_().mul_(overlaps.square().pow_(3))


def _with_quality(
    objects: Tensor, positive: Tensor, overlap: Tensor, alignment: Tensor, targets: Targets
) -> Assignment:
    def objects_best(values: Tensor) -> Tensor:
        return values.new_zeros(targets.classes.shape).scatter_reduce_(1, objects, values, "amax").gather(1, objects)

    return Assignment(objects, positive, alignment * objects_best(overlap) / (objects_best(alignment) + 1e-9))


def distribution_focal_loss(log_chances: Tensor, distances: Tensor) -> Tensor:
    """Cross-entropy with the two bins around each distance. From Li et al., "Generalized Focal Loss" (2020).

    (..., BINS) log-probabilities and (...) distances in cells give (...).
    """
    distances = distances.clamp(0, BINS - 1.01)
    below = distances.long()
    lower, upper = log_chances.gather(-1, torch.stack([below, below + 1], dim=-1)).unbind(-1)
    return -torch.lerp(lower, upper, distances - below)


def yolov8_losses(outputs: Yolov8Outputs, targets: Targets) -> dict[str, Loss]:
    with torch.no_grad():
        given = outputs.logits, outputs.boxes(), outputs.grid, targets
        if inside.waiting_is_free(outputs.logits):
            assignment = assign(listed_task_aligned_assigner, *given, _MOST_PAIRS_TO_LIST_FROM)
        else:
            assignment = assign(task_aligned_assigner, *given)
        counted = assignment.counted(given[1], outputs.grid.points, targets)
    as_background = softplus(outputs.logits) if counted is None else softplus(outputs.logits) * counted
    cross_entropy = as_background.sum() - (assignment.quality * assignment.own_class(outputs.logits, targets)).sum()

    points, chosen = assignment.narrowed(_MOST_POINTS * targets.boxes.shape[1])
    centres, strides = outputs.grid.points[points], outputs.grid.strides[points][..., None]
    log_chances = rows_at(outputs.bins, points).unflatten(2, (4, BINS)).log_softmax(dim=3)
    boxes, wanted = boxes_from_distances(centres, mean_distances(log_chances.exp()) * strides), chosen.boxes(targets)
    distances = torch.cat([centres - wanted[..., :2], wanted[..., 2:] - centres], dim=2) / strides
    totals = {
        "class": 0.5 * cross_entropy,
        "box": 7.5 * (chosen.quality * (1 - ciou(boxes, wanted))).sum(),
        "dfl": 1.5 * (chosen.quality * distribution_focal_loss(log_chances, distances).mean(dim=2)).sum(),
    }
    count = assignment.quality.sum()
    return {name: Loss(total, count) for name, total in totals.items()}
