"""The small layers of D-FINE's encoder and decoder."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from foveal.models.blocks import Style
from foveal.models.dfine.settings import HEADS

LINEAR = Style(activation=nn.Identity)


def zero_linear(inputs: int, outputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


def xavier_linear(inputs: int, outputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.xavier_uniform_(layer.weight)
    return layer


class Mlp(nn.Module):
    def __init__(
        self,
        *widths: int,
        linear: Callable[[int, int], nn.Linear] = nn.Linear,
        activation: Callable[[Tensor], Tensor] = F.relu,
    ) -> None:
        super().__init__()
        self.layers = nn.ModuleList(linear(inputs, outputs) for inputs, outputs in pairwise(widths))
        self.activation = activation

    @classmethod
    def correction(cls, *widths: int) -> "Mlp":
        """One whose output is added to an estimate, and so starts at zero."""
        mlp = cls(*widths[:-1])
        mlp.layers.append(zero_linear(*widths[-2:]))
        return mlp

    def forward(self, x: Tensor) -> Tensor:
        *hidden, last = self.layers
        for layer in hidden:
            x = self.activation(layer(x))
        output: Tensor = last(x)
        return output


class SelfAttention(nn.Module):
    """Attention, the residual sum and its norm. Positions steer attention, and are not among its values."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.query, self.key, self.value, self.output = (nn.Linear(width, width) for _ in range(4))
        self.norm = nn.LayerNorm(width)
        for layer in (self.query, self.key, self.value):
            nn.init.xavier_uniform_(layer.weight, gain=math.sqrt(0.5))
        for layer in (self.query, self.key, self.value, self.output):
            nn.init.zeros_(layer.bias)

    def forward(self, tokens: Tensor, positions: Tensor, visible: Tensor | None = None) -> Tensor:
        """(B, T, D) tokens. `visible` is (T, T): whether the row's token may attend to the column's."""
        placed = tokens + positions
        projected = self.query(placed), self.key(placed), self.value(tokens)
        query, key, value = (part.unflatten(2, (HEADS, -1)).transpose(1, 2) for part in projected)
        attended = F.scaled_dot_product_attention(query, key, value, visible).transpose(1, 2).flatten(2)
        updated: Tensor = self.norm(tokens + self.output(attended))
        return updated


class DeformableAttention(nn.Module):
    """Each head reads its share of the maps' channels at a few points around a box, with no projections."""

    reach: Tensor

    def __init__(self, width: int, points: Sequence[int]) -> None:
        super().__init__()
        self.points = list(points)
        self.offsets = zero_linear(width, HEADS * sum(points) * 2)
        self.weights = zero_linear(width, HEADS * sum(points))
        reach = torch.tensor([[1 / count] for count in points for _ in range(count)])
        self.register_buffer("reach", reach, persistent=False)
        # Each head starts with its points along a ray of its own, the last of every level on the box's edge.
        angles = torch.arange(HEADS) * (2 * math.pi / HEADS)
        rays = F.normalize(torch.stack([angles.cos(), angles.sin()], dim=1), p=math.inf)
        steps = torch.cat([torch.arange(1, count + 1) for count in points])
        with torch.no_grad():
            self.offsets.bias.copy_((rays[:, None] * steps[:, None]).flatten())

    @staticmethod
    def split_heads(maps: Sequence[Tensor]) -> list[Tensor]:
        """(B, D, H, W) maps as the (B * heads, D / heads, H, W) values that every layer samples."""
        return [level.float().unflatten(1, (HEADS, -1)).flatten(0, 1) for level in maps]

    def forward(self, queries: Tensor, boxes: Tensor, values: Sequence[Tensor]) -> Tensor:
        """(B, Q, D) from as many queries and their (B, Q, 4) centred boxes."""
        offsets = self.offsets(queries).float().unflatten(2, (HEADS, -1, 2)).transpose(1, 2)
        weights = self.weights(queries).float().unflatten(2, (HEADS, -1)).permute(0, 2, 3, 1).flatten(0, 1).softmax(1)
        centres, sides = boxes[:, None, :, None].chunk(2, dim=-1)
        # Queries come last, so that sums over points run along whole rows. grid_sample spans -1 to 1.
        grids = torch.addcmul(2 * centres - 1, offsets, self.reach * sides).flatten(0, 1).transpose(1, 2)
        levels = zip(values, grids.split(self.points, dim=1), weights.split(self.points, dim=1), strict=True)
        read: list[Tensor] = [
            (F.grid_sample(level, grid, align_corners=False) * weight[:, None]).sum(dim=2)
            for level, grid, weight in levels
        ]
        return sum(read[1:], read[0]).reshape(-1, queries.shape[2], queries.shape[1]).transpose(1, 2)
