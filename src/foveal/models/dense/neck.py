"""The neck of Liu et al., "Path Aggregation Network" (2018)."""

from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from foveal.models.dense.csp import Convs


class PathAggregation(nn.Module):
    """Mixes three maps from coarse to fine and back again. Each keeps its width and size.

    `fuse` makes the layers that take two joined maps, given the widths in and out. With `narrowing`, a map is
    brought to the next finer level's width before it is passed down.
    """

    def __init__(
        self, widths: Sequence[int], fuse: Callable[[int, int], nn.Module], conv: Convs, narrowing: bool
    ) -> None:
        super().__init__()
        fine, middle, coarse = widths
        passed_middle, passed_coarse = (fine, middle) if narrowing else (middle, coarse)
        self.narrow_coarse = conv(coarse, middle) if narrowing else nn.Identity()
        self.down_to_middle = fuse(passed_coarse + middle, middle)
        self.narrow_middle = conv(middle, fine) if narrowing else nn.Identity()
        self.down_to_fine = fuse(passed_middle + fine, fine)
        self.shrink_fine = conv(fine, fine, 3, 2)
        self.up_to_middle = fuse(fine + passed_middle, middle)
        self.shrink_middle = conv(middle, middle, 3, 2)
        self.up_to_coarse = fuse(middle + passed_coarse, coarse)

    def forward(self, maps: Sequence[Tensor]) -> list[Tensor]:
        fine, middle, coarse = maps
        coarse = self.narrow_coarse(coarse)
        middle = self.down_to_middle(torch.cat([F.interpolate(coarse, scale_factor=2), middle], dim=1))
        middle = self.narrow_middle(middle)
        fine = self.down_to_fine(torch.cat([F.interpolate(middle, scale_factor=2), fine], dim=1))
        middle = self.up_to_middle(torch.cat([self.shrink_fine(fine), middle], dim=1))
        coarse = self.up_to_coarse(torch.cat([self.shrink_middle(middle), coarse], dim=1))
        return [fine, middle, coarse]
