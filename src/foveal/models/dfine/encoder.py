"""The hybrid encoder of RT-DETR (Zhao et al., 2024): attention on the coarsest map, convolutions between maps."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from foveal.models.blocks import Adapter, ConvNorm
from foveal.models.devices import laid_out
from foveal.models.dfine.layers import LINEAR, Mlp, SelfAttention
from foveal.models.dfine.settings import Size


def sine_positions(rows: int, columns: int, width: int, device: torch.device) -> Tensor:
    """(rows * columns, width): sines and cosines of each cell's row, then of its column."""
    frequencies = 10000 ** (torch.arange(width // 4, device=device) * (-4 / width))
    cells = torch.meshgrid(torch.arange(rows, device=device), torch.arange(columns, device=device), indexing="ij")
    down, across = (index.reshape(-1, 1) * frequencies for index in cells)
    return torch.cat([down.sin(), down.cos(), across.sin(), across.cos()], dim=1)


class GlobalContext(nn.Module):
    """One transformer layer over the cells of a map."""

    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.attention = SelfAttention(width)
        self.mlp = Mlp(width, hidden, width, activation=F.gelu)
        self.norm = nn.LayerNorm(width)

    def forward(self, level: Tensor) -> Tensor:
        _, width, rows, columns = level.shape
        tokens = level.flatten(2).transpose(1, 2)
        tokens = self.attention(tokens, sine_positions(rows, columns, width, level.device))
        updated: Tensor = self.norm(tokens + self.mlp(tokens))
        return laid_out(updated.reshape(-1, rows, columns, width).permute(0, 3, 1, 2))


class RepBlock(nn.Module):
    """Two branches that add up to one 3x3 convolution once trained (Ding et al., 2021)."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.square = ConvNorm(width, width, 3, style=LINEAR)
        self.point = ConvNorm(width, width, style=LINEAR)

    def forward(self, x: Tensor) -> Tensor:
        return F.silu(self.square(x) + self.point(x))


class FusionStep(nn.Module):
    def __init__(self, inputs: int, width: int, repeats: int) -> None:
        super().__init__()
        self.enter, self.bypass = ConvNorm(inputs, width), ConvNorm(inputs, width)
        self.blocks = nn.Sequential(*(RepBlock(width) for _ in range(repeats)))
        self.leave = ConvNorm(width, width, 3)

    def forward(self, x: Tensor) -> Tensor:
        stepped: Tensor = self.leave(self.blocks(self.enter(x)) + self.bypass(x))
        return stepped


class Fusion(nn.Module):
    """Merges two maps of one size into one."""

    def __init__(self, size: Size) -> None:
        super().__init__()
        width, inner = size.encoder_width, size.fusion_width
        self.mix = ConvNorm(2 * width, 2 * width)
        self.first = FusionStep(width, inner, size.fusion_repeats)
        self.second = FusionStep(inner, inner, size.fusion_repeats)
        self.merge = ConvNorm(2 * width + 2 * inner, width)

    def forward(self, arriving: Tensor, resident: Tensor) -> Tensor:
        mixed = self.mix(torch.cat([arriving, resident], dim=1))
        first = self.first(mixed.chunk(2, dim=1)[1])
        merged: Tensor = self.merge(torch.cat([mixed, first, self.second(first)], dim=1))
        return merged


class HybridEncoder(nn.Module):
    """From a backbone's maps to as many of one width, at the size's strides, fine to coarse."""

    def __init__(self, size: Size, channels: Sequence[int], strides: Sequence[int]) -> None:
        super().__init__()
        width, joints = size.encoder_width, range(len(size.strides) - 1)
        self.adapter = Adapter(channels, strides, [width] * len(size.strides), size.strides, LINEAR)
        self.context = GlobalContext(width, size.encoder_hidden)
        self.laterals = nn.ModuleList(ConvNorm(width, width, style=LINEAR) for _ in joints)
        self.top_down = nn.ModuleList(Fusion(size) for _ in joints)
        self.shrinkers = nn.ModuleList(
            nn.Sequential(ConvNorm(width, width, style=LINEAR), ConvNorm(width, width, 3, 2, width, LINEAR))
            for _ in joints
        )
        self.bottom_up = nn.ModuleList(Fusion(size) for _ in joints)

    def forward(self, features: Sequence[Tensor]) -> list[Tensor]:
        *finer, coarsest = self.adapter(features)
        level, coarser = self.context(coarsest), []
        for lateral, fuse, resident in zip(self.laterals, self.top_down, reversed(finer), strict=True):
            coarser.append(lateral(level))
            level = fuse(F.interpolate(coarser[-1], scale_factor=2), resident)
        maps = [level]
        for shrink, fuse, resident in zip(self.shrinkers, self.bottom_up, reversed(coarser), strict=True):
            maps.append(fuse(shrink(maps[-1]), resident))
        return maps
