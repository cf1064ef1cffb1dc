"""Centred boxes: (..., 4) tensors of centre x, centre y, width and height, as shares of the input's sides."""

import torch
from torch import Tensor

from foveal.models.overlap import giou

L1_WEIGHT, GIOU_WEIGHT = 5.0, 2.0
"""Of `box_errors`, in both the matching and the losses."""


def to_corners(centred: Tensor) -> Tensor:
    """x1, y1, x2, y2. A negative side counts as none."""
    centres, halves = centred[..., :2], centred[..., 2:].clamp(min=0) / 2
    return torch.cat([centres - halves, centres + halves], dim=-1)


def to_centred(corners: Tensor) -> Tensor:
    first, last = corners[..., :2], corners[..., 2:]
    return torch.cat([(first + last) / 2, last - first], dim=-1)


def scale_boxes(boxes: Tensor, across: float, down: float) -> Tensor:
    return torch.stack([boxes[..., 0::2] * across, boxes[..., 1::2] * down], dim=-1).flatten(-2)


def from_pixels(corners: Tensor, size: tuple[int, int]) -> Tensor:
    """Centred boxes from x1, y1, x2, y2 in an input of this height and width."""
    return to_centred(scale_boxes(corners, 1 / size[1], 1 / size[0]))


def to_pixels(centred: Tensor, size: tuple[int, int]) -> Tensor:
    return scale_boxes(to_corners(centred), size[1], size[0])


def box_errors(predicted: Tensor, true: Tensor) -> tuple[Tensor, Tensor]:
    """The L1 distance and 1 - GIoU between centred boxes, after broadcasting."""
    return (predicted - true).abs().sum(dim=-1), 1 - giou(to_corners(predicted), to_corners(true))
