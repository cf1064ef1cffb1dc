"""Cross-stage partial blocks (Wang et al., "CSPNet", 2020), and the backbones and necks that are made of them."""

from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from foveal.models.blocks import DEFAULT_STYLE, ConvNorm, Style

YOLO_STYLE = Style(eps=1e-3, momentum=0.03)


@dataclass(frozen=True)
class Convs:
    """Makes a family's convolutions, each with its norm and activation."""

    style: Style = DEFAULT_STYLE
    separable: bool = False
    """Whether a kernel wider than 1 works on each channel alone, and a 1 x 1 convolution then mixes them."""

    def __call__(self, inputs: int, outputs: int, kernel: int = 1, stride: int = 1) -> nn.Module:
        if self.separable and kernel > 1:
            depthwise = ConvNorm(inputs, inputs, kernel, stride, groups=inputs, style=self.style)
            return nn.Sequential(OrderedDict(depthwise=depthwise, pointwise=self(inputs, outputs)))
        return ConvNorm(inputs, outputs, kernel, stride, style=self.style)

    def tower(self, inputs: int, outputs: int) -> nn.Sequential:
        """The two 3 x 3 convolutions of one branch of a head."""
        return nn.Sequential(self(inputs, outputs, 3), self(outputs, outputs, 3))


class Block(nn.Module):
    """Two layers that keep the width. With `residual`, the input is added to their output."""

    def __init__(self, first: nn.Module, second: nn.Module, residual: bool) -> None:
        super().__init__()
        self.first, self.second, self.residual = first, second, residual

    def forward(self, x: Tensor) -> Tensor:
        changed: Tensor = self.second(self.first(x))
        return x + changed if self.residual else changed


class ChannelGate(nn.Module):
    """Scales each channel by a weight that is predicted from the whole map's mean."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.weigh = nn.Conv2d(width, width, 1)

    def forward(self, x: Tensor) -> Tensor:
        return x * F.hardsigmoid(self.weigh(F.adaptive_avg_pool2d(x, 1)))


class Csp(nn.Module):
    """Half of the width goes through `depth` blocks, and half around them. `block` makes one of a given width."""

    def __init__(
        self, inputs: int, outputs: int, depth: int, block: Callable[[int], Block], conv: Convs, gated: bool = False
    ) -> None:
        super().__init__()
        half = outputs // 2
        self.main, self.bypass = conv(inputs, half), conv(inputs, half)
        self.blocks = nn.Sequential(*(block(half) for _ in range(depth)))
        self.gate = ChannelGate(outputs) if gated else nn.Identity()
        self.merge = conv(outputs, outputs)

    def forward(self, x: Tensor) -> Tensor:
        merged: Tensor = self.merge(self.gate(torch.cat([self.blocks(self.main(x)), self.bypass(x)], dim=1)))
        return merged


class Spp(nn.Module):
    """Spatial pyramid pooling (He et al., 2014) over windows of 5, 9 and 13, as three pools of 5 in a chain."""

    def __init__(self, width: int, conv: Convs) -> None:
        super().__init__()
        self.reduce, self.merge = conv(width, width // 2), conv(2 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        pooled = [self.reduce(x)]
        for _ in range(3):
            pooled.append(F.max_pool2d(pooled[-1], 5, stride=1, padding=2))
        merged: Tensor = self.merge(torch.cat(pooled, dim=1))
        return merged


class StagedBackbone(nn.Module):
    """A stem and four stages, each of which halves the size. Gives the last three stages' maps."""

    def __init__(self, stem: nn.Module, stages: Sequence[Sequence[nn.Module]]) -> None:
        super().__init__()
        self.stem = stem
        self.stages = nn.ModuleList(nn.Sequential(*layers) for layers in stages)

    def forward(self, images: Tensor) -> list[Tensor]:
        x, maps = self.stem(images), []
        for stage in self.stages:
            x = stage(x)
            maps.append(x)
        return maps[1:]


class PathAggregation(nn.Module):
    """The neck of Liu et al. (2018): mixes three maps from coarse to fine and back. Each keeps its width and size.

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
