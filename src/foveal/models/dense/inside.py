"""The pairs of an object and a point inside it, as a list. They are a few in a hundred of all pairs.

The list's length depends on the boxes. A GPU would have to be waited for to learn it, so it costs all pairs instead.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from foveal.models.dense.grid import Grid
from foveal.models.detector import Targets


def waiting_is_free(tensor: Tensor) -> bool:
    return tensor.is_cpu


class Inside(NamedTuple):
    """N pairs, object by object, of B images with M objects and P points each."""

    objects: Tensor
    """(N,) into the B x M objects."""
    points: Tensor
    """(N,) into the B x P points."""
    places: Tensor
    """(N,) each pair's place among its object's."""

    @classmethod
    def of(cls, grid: Grid, targets: Targets) -> "Inside":
        left, top, right, bottom = targets.boxes.flatten(0, 1).T.contiguous()
        level_start = torch.arange(len(targets.boxes)).repeat_interleave(targets.boxes.shape[1]) * len(grid.points)
        rectangles = []
        for x, y in grid.axes:
            column, row = torch.searchsorted(x, left, right=True), torch.searchsorted(y, top, right=True)
            width, height = (torch.searchsorted(x, right) - column).relu(), (torch.searchsorted(y, bottom) - row).relu()
            first = level_start + row * len(x) + column
            rectangles.append(torch.stack([first, width, height, torch.full_like(first, len(x))]))
            level_start = level_start + len(x) * len(y)
        firsts, widths, heights, pitches = torch.stack(rectangles, dim=2).flatten(1)
        rectangle, down = _runs(heights)
        row, across = _runs(widths[rectangle])
        points = (firsts[rectangle] + down * pitches[rectangle]).index_select(0, row) + across
        objects, places = _runs((widths * heights).view(len(left), -1).sum(dim=1))
        return cls(objects, points, places)

    def best(self, merits: Tensor, most: int) -> Tensor:
        """Indices of each object's `most` pairs with the highest (N,) fp32 merits, of those above 0."""
        # Positive floats are ordered as their bits are.
        order = ((self.objects << 32) - merits.nan_to_num(0).view(torch.int32).relu()).argsort(stable=True)
        chosen = order[self.places < most]
        return chosen[merits[chosen] > 0]

    def winners(self, claims: Tensor, merits: Tensor, point_count: int) -> Tensor:
        """A pair for each claimed point: the only claim on it, or else the first of all with the highest merit."""
        claimants = torch.bincount(self.points[claims], minlength=point_count)
        rivals = (claimants.index_select(0, self.points) > 1).nonzero()[:, 0]
        points, merits = self.points[rivals], merits[rivals].nan_to_num(0)
        highest = merits.new_zeros(point_count).scatter_reduce_(0, points, merits, "amax")
        leads = merits == highest[points]
        first = torch.full_like(claimants, len(self.points)).scatter_reduce_(0, points[leads], rivals[leads], "amin")
        return torch.cat([claims[claimants[self.points[claims]] == 1], first[claimants > 1]])


def _runs(lengths: Tensor) -> tuple[Tensor, Tensor]:
    """For runs of these lengths end to end: each member's run, and its place in it."""
    runs = torch.repeat_interleave(lengths)
    return runs, torch.arange(len(runs)) - (lengths.cumsum(0) - lengths).index_select(0, runs)
