"""Overlap of (..., 4) tensors of x1, y1, x2, y2, element by element after broadcasting."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

EPSILON = 1e-7
_REGIONS_AT_ONCE = 64
"""Bounds memory: the whole view of a large image can have thousands."""


def _intersection_and_union(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    # Coordinate by coordinate, since broadcast (..., 2) slices are several times slower.
    ax1, ay1, ax2, ay2 = first.unbind(-1)
    bx1, by1, bx2, by2 = second.unbind(-1)
    width = (torch.minimum(ax2, bx2) - torch.maximum(ax1, bx1)).clamp(min=0)
    height = (torch.minimum(ay2, by2) - torch.maximum(ay1, by1)).clamp(min=0)
    shared = width * height
    return shared, ((ax2 - ax1) * (ay2 - ay1) + (bx2 - bx1) * (by2 - by1) - shared).clamp(min=EPSILON)


def iou(first: Tensor, second: Tensor) -> Tensor:
    shared, union = _intersection_and_union(first, second)
    return shared / union


def giou(first: Tensor, second: Tensor) -> Tensor:
    """Generalised IoU (Rezatofighi et al., 2019)."""
    shared, union = _intersection_and_union(first, second)
    sides = torch.maximum(first[..., 2:], second[..., 2:]) - torch.minimum(first[..., :2], second[..., :2])
    width, height = sides.unbind(-1)
    enclosing = (width * height).clamp(min=EPSILON)
    return shared / union - (enclosing - union) / enclosing


def ciou(first: Tensor, second: Tensor) -> Tensor:
    """Complete IoU (Zheng et al., 2020): less a penalty for the centres' distance and one for unlike shapes."""
    ax1, ay1, ax2, ay2 = first.unbind(-1)
    bx1, by1, bx2, by2 = second.unbind(-1)
    a_width, a_height, b_width, b_height = ax2 - ax1, ay2 - ay1, bx2 - bx1, by2 - by1
    # Negative where the boxes lie apart, so that the enclosing box's sides follow from these.
    width = torch.minimum(ax2, bx2) - torch.maximum(ax1, bx1)
    height = torch.minimum(ay2, by2) - torch.maximum(ay1, by1)
    shared = width.relu() * height.relu()
    overlap = shared / (a_width * a_height + EPSILON + b_width * b_height - shared)
    diagonal = _squared_length(a_width + EPSILON + b_width - width, a_height + b_height - height)
    distance = _squared_length((ax1 + ax2) / 2 - (bx1 + bx2) / 2, (ay1 + ay2) / 2 - (by1 + by2) / 2)
    turn = _slant(a_width, a_height) - _slant(b_width, b_height)
    unlike = turn * turn
    with torch.no_grad():
        weight = unlike / (unlike - overlap).add_(1).clamp_(min=EPSILON)
    return torch.addcdiv(overlap, distance, diagonal, value=-1).addcmul_(weight, unlike, value=-1)


def _squared_length(x: Tensor, y: Tensor) -> Tensor:
    return (x * x).addcmul_(y, y)


def _slant(width: Tensor, height: Tensor) -> Tensor:
    """The angle of a box's diagonal, in right angles."""
    return torch.atan(width / (height + EPSILON)) * (2 / math.pi)


def on_regions(regions: Sequence[Tensor], boxes: Tensor, points: Tensor | None = None) -> Tensor:
    """(..., B, P) the (..., B, P, 4) boxes that lie at least half inside one of their image's (R, 4) regions.

    That is COCO's rule for crowds. Boxes predicted at (P, 2) `points` also count if their point is inside.
    """
    found = boxes.new_zeros(boxes.shape[:-1], dtype=torch.bool)
    for image, own in enumerate(regions):
        for first in range(0, len(own), _REGIONS_AT_ONCE):
            inside = _inside(own[first : first + _REGIONS_AT_ONCE], boxes[..., image, :, :], points)
            found[..., image, :].logical_or_(inside.any(dim=-2))
    return found


def unlabelled_classes(parts: Sequence[tuple[Tensor, Tensor]], boxes: Tensor, points: Tensor | None = None) -> Tensor:
    """(..., B, P, K) by the same rule, where each image has (R, 4) regions that are each for some of (R, K) classes."""
    found = [_inside(own, boxes[..., image, :, :], points).mT.float() @ of for image, (own, of) in enumerate(parts)]
    return torch.stack(found, dim=-3) > 0


def _inside(regions: Tensor, boxes: Tensor, points: Tensor | None) -> Tensor:
    """(..., R, P) for one image's (R, 4) regions and (..., P, 4) boxes."""
    x1, y1, x2, y2 = boxes.detach()[..., None, :, :].movedim(-1, 0).contiguous()
    left, top, right, bottom = regions[:, None].unbind(2)
    width, height = x2.minimum(right) - x1.maximum(left), y2.minimum(bottom) - y1.maximum(top)
    inside: Tensor = (width.minimum(height) >= 0) & (2 * width * height >= (x2 - x1) * (y2 - y1))
    if points is not None:
        x, y = points.T
        inside |= (x >= left) & (x <= right) & (y >= top) & (y <= bottom)
    return inside
