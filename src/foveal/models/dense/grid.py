"""The cells of a feature pyramid, flattened by level and then by row."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor, nn


class Grid(NamedTuple):
    points: Tensor
    """(P, 2) x and y in the input's pixels."""
    strides: Tensor
    """(P,)."""
    axes: tuple[tuple[Tensor, Tensor], ...]
    """For each level, the x of its columns and the y of its rows."""


def grid_of(maps: Sequence[Tensor], strides: Sequence[int], offset: float = 0.5) -> Grid:
    """A point for each cell of the (B, C, H, W) maps, `offset` cells from its top left corner."""
    # A tensor that was made while tracing holds no values, and must not be kept.
    make = _grid.__wrapped__ if torch.compiler.is_compiling() else _grid
    return make(tuple((level.shape[2], level.shape[3]) for level in maps), tuple(strides), offset, maps[0].device)


@lru_cache(maxsize=32)
@torch.inference_mode(False)
def _grid(shapes: tuple[tuple[int, int], ...], strides: tuple[int, ...], offset: float, device: torch.device) -> Grid:
    points, point_strides, axes = [], [], []
    for (height, width), stride in zip(shapes, strides, strict=True):
        x, y = (
            (torch.arange(cells, dtype=torch.float32, device=device) + offset) * stride for cells in (width, height)
        )
        points.append(torch.stack(torch.meshgrid(x, y, indexing="xy"), dim=2).flatten(0, 1))
        point_strides.append(x.new_full((height * width,), stride))
        axes.append((x, y))
    return Grid(torch.cat(points), torch.cat(point_strides), tuple(axes))


def flatten_levels(maps: Sequence[Tensor]) -> Tensor:
    """(B, C, H, W) maps to one (B, P, C) tensor in fp32, in the grid's order."""
    return torch.cat([level.permute(0, 2, 3, 1).flatten(1, 2) for level in maps], dim=1).float()


def by_level(layers: Iterable[nn.Module], maps: Iterable[Tensor]) -> list[Tensor]:
    """Each level's layer applied to its map."""
    return [layer(level) for layer, level in zip(layers, maps, strict=True)]


def predict_levels(layers: Iterable[nn.Module], maps: Iterable[Tensor]) -> Tensor:
    """Each level's layer applied to its map, as one (B, P, C) tensor in fp32."""
    return flatten_levels(by_level(layers, maps))


def boxes_from_distances(points: Tensor, distances: Tensor) -> Tensor:
    """(..., 4) boxes whose left, top, right and bottom edges lie at those distances from the (..., 2) points."""
    return torch.cat([points - distances[..., :2], points + distances[..., 2:]], dim=-1)
