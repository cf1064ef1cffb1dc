"""Where the tiles of a large image lie. Training and prediction cut it alike."""

import math
from collections.abc import Iterator
from functools import cached_property
from itertools import product

import numpy as np

from foveal.core.errors import InputError
from foveal.geometry.arrays import Bools, Floats, Ints

SMALLEST_TILE = 32
OVERLAP = 0.2
"""The least share of a tile's side that its neighbour sees too. An object of that size is whole in some tile."""
_WHOLE_VIEW_TILES = 2
"""The whole view's long side, so that its masks are smooth, and yet cheap however large the image is."""


def require_tile(tile: object) -> None:
    if isinstance(tile, bool) or not isinstance(tile, int | np.integer) or not (tile == 0 or tile >= SMALLEST_TILE):
        remedy = f"Give a tile's side in pixels, {SMALLEST_TILE} or more, or 0 for no tiles."
        raise InputError(f"--tile cannot be {tile!r}", remedy)


class TileGrid:
    """Evenly spaced tiles of `tile` pixels a side, row by row. A narrower image trims them."""

    def __init__(self, height: int, width: int, tile: int) -> None:
        self.height, self.width, self.tile = height, width, tile
        self._rows, self._columns = _spans(height, tile), _spans(width, tile)

    def __len__(self) -> int:
        return len(self._rows) * len(self._columns)

    @cached_property
    def windows(self) -> Ints:
        """(T, 4) x1, y1, x2, y2."""
        return _crossed(self._columns, self._rows)

    @cached_property
    def cores(self) -> Ints:
        """(T, 4) on each side, where the next tile's view ends. With no tile there, it is the image's edge."""
        return _crossed(*(_between_neighbours(spans) for spans in (self._columns, self._rows)))

    @property
    def whole_size(self) -> tuple[int, int]:
        """The height and width to which the whole view is shrunk."""
        scale = min(1, _WHOLE_VIEW_TILES * self.tile / max(self.height, self.width))
        return max(1, round(self.height * scale)), max(1, round(self.width * scale))

    def overlapping(self) -> Iterator[tuple[int, int]]:
        """Each pair of tiles that share pixels, once."""
        count = len(self._columns)
        rows, columns = (np.argwhere(_meet(spans, spans)).tolist() for spans in (self._rows, self._columns))
        pairs = (
            (row * count + column, down * count + across) for (row, down), (column, across) in product(rows, columns)
        )
        return (pair for pair in pairs if pair[0] < pair[1])

    def touching(self, boxes: Floats) -> Iterator[Ints]:
        """For each tile, the indices of the (N, 4) boxes that reach into it."""
        for in_row in map(np.flatnonzero, _meet(self._rows, boxes[:, 1::2])):
            yield from (in_row[inside] for inside in _meet(self._columns, boxes[in_row, ::2]))

    def fullest(self, boxes: Floats) -> tuple[Ints, int]:
        """The window that the most boxes reach into, and their number."""
        counts = [len(indices) for indices in self.touching(boxes)]
        return self.windows[np.argmax(counts)], max(counts)


def _spans(length: int, tile: int) -> Ints:
    """(K, 2) where the tiles start and end along one side."""
    spare = max(0, length - tile)
    starts = np.linspace(0, spare, 1 + math.ceil(spare / int(tile * (1 - OVERLAP)))).round().astype(np.int64)
    return np.stack([starts, starts + min(tile, length)], axis=1)


def _between_neighbours(spans: Ints) -> Ints:
    return np.stack([np.append(0, spans[:-1, 1]), np.append(spans[1:, 0], spans[-1, 1])], axis=1)


def _meet(spans: Ints, others: Ints | Floats) -> Bools:
    """(K, N) whether each of K spans shares any length with each of N."""
    meet: Bools = (spans[:, :1] < others[:, 1]) & (others[:, 0] < spans[:, 1:])
    return meet


def _crossed(columns: Ints, rows: Ints) -> Ints:
    return np.stack([np.tile(columns, (len(rows), 1)), rows.repeat(len(columns), axis=0)], axis=2).reshape(-1, 4)
