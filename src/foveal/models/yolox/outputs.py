"""What YOLOX's head gives, and how it encodes a box. B images, P points, K classes."""

from typing import NamedTuple

import torch
from torch import Tensor

from foveal.models.dense.detector import MAX_LOG_CELLS
from foveal.models.dense.grid import Grid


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
