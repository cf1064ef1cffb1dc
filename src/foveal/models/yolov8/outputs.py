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
        cells = mean_distances(by_edge(self.bins).softmax(dim=1))
        return boxes_from_distances(self.grid.points, cells * self.grid.strides[:, None])


def by_edge(bins: Tensor) -> Tensor:
    """(B, P, 4 x BINS) to (B, BINS, P, 4). A CPU is far quicker at a softmax that is not over a short last axis."""
    return bins.unflatten(2, (4, BINS)).permute(0, 3, 1, 2).contiguous()


def mean_distances(chances: Tensor) -> Tensor:
    """(B, BINS, P, 4) probabilities to (B, P, 4) cells. Not a matrix product, which autocast would coarsen."""
    return (chances * torch.arange(BINS, dtype=chances.dtype, device=chances.device)[:, None, None]).sum(dim=1)
