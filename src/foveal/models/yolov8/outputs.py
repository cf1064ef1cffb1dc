"""What YOLOv8's head gives: a distribution over each edge's distance. B images, P points, K classes."""

from typing import NamedTuple

import torch
from torch import Tensor

from foveal.models.dense.grid import Grid, boxes_from_distances

BINS = 16


class Yolov8Outputs(NamedTuple):
    logits: Tensor
    """(B, P, K)."""
    bins: Tensor
    """(B, P, 4 x BINS) logits that the left, top, right and bottom edges lie 0, 1, 2, ... cells from the point."""
    grid: Grid

    def boxes(self) -> Tensor:
        """(B, P, 4)."""
        cells = mean_distances(self.bins.unflatten(2, (4, BINS)).softmax(dim=3))
        return boxes_from_distances(self.grid.points, cells * self.grid.strides[:, None])


def mean_distances(chances: Tensor) -> Tensor:
    """(..., BINS) probabilities to (...) cells. Not a matrix product, which autocast would coarsen."""
    return (chances * torch.arange(BINS, dtype=chances.dtype, device=chances.device)).sum(dim=-1)
