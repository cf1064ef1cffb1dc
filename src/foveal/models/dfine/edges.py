"""A box as four distributions: how far its left, top, right and bottom edges lie outside those of a base box."""

import torch
from torch import Tensor, nn

from foveal.models.queries.boxes import to_centred, to_corners

BINS = 33


class EdgeBins(nn.Module):
    """The bins are close together near the base box's edge. The outermost lie a whole side of it away."""

    shifts: Tensor
    """(BINS,) in sides of the base box."""

    def __init__(self, spread: float) -> None:
        super().__init__()
        inner = BINS // 2 - 1
        growing = (1 + spread / 2) ** (torch.arange(1, inner + 1, dtype=torch.float64) / inner) - 1
        outward = torch.cat([growing.float() / spread, torch.ones(1)])
        self.register_buffer("shifts", torch.cat([-outward.flip(0), torch.zeros(1), outward]), persistent=False)

    def boxes(self, base: Tensor, chances: Tensor) -> Tensor:
        """The expected (..., 4) centred boxes, given (..., 4, BINS) probabilities."""
        # Not a matrix product, which mixed precision would round.
        shifts = (chances * self.shifts).sum(dim=-1)
        return to_centred(to_corners(base) + shifts * _outward_sides(base))

    def targets(self, base: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
        """For each edge of the (..., 4) centred boxes: the bin below it, and the share that the next bin takes."""
        shifts = ((to_corners(boxes) - to_corners(base)) / _outward_sides(base)).clamp(-1, 1)
        below = (shifts[..., None] >= self.shifts[1:-1]).sum(dim=-1)
        return below, (shifts - self.shifts[below]) / (self.shifts[below + 1] - self.shifts[below])


def _outward_sides(boxes: Tensor) -> Tensor:
    sides = boxes[..., 2:].clamp(min=1e-12)
    return torch.cat([-sides, sides], dim=-1)
