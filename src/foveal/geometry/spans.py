"""A mask as stretches of its columns: moved, joined and compared at the cost of its outline, not of its area."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from foveal.geometry.arrays import Ints
from foveal.geometry.masks import Rle, expand_runs
from foveal.geometry.warps import Warp

_COLUMN = 1 << 31
"""More rows than any image has, to number all pixels in one order without knowing its height."""


@dataclass(frozen=True, slots=True, eq=False)
class Spans:
    """K stretches that do not overlap, in the order of their columns and then their rows."""

    columns: Ints
    tops: Ints
    bottoms: Ints
    """One past each stretch's last row."""

    @classmethod
    def of(cls, mask: Rle) -> "Spans":
        runs = expand_runs(mask.counts)
        assert runs is not None
        edges = runs.cumsum()
        starts, stops = edges[:-1:2], edges[1::2]
        first = starts // mask.height
        runs_of, columns = _ranges(first, np.where(stops > starts, (stops - 1) // mask.height + 1, first))
        above = columns * mask.height
        return cls(columns, np.maximum(starts[runs_of] - above, 0), np.minimum(stops[runs_of] - above, mask.height))

    @classmethod
    def union(cls, parts: Sequence["Spans"]) -> "Spans":
        if len(parts) == 1:
            return parts[0]
        starts = np.concatenate([part.columns * _COLUMN + part.tops for part in parts])
        stops = np.concatenate([part.columns * _COLUMN + part.bottoms for part in parts])
        starts, stops = _joined(np.sort(starts), np.sort(stops))
        return cls(starts // _COLUMN, starts % _COLUMN, stops % _COLUMN)

    def placed(self, size: tuple[int, int], window: Sequence[int]) -> "Spans":
        """From a picture of this height and width to the x1, y1, x2, y2 that it shows, which is no smaller."""
        left, top, right, bottom = window
        if size == (bottom - top, right - left):
            return Spans(self.columns + left, self.tops + top, self.bottoms + top)
        down, across = (bottom - top) / size[0], (right - left) / size[1]
        copied, columns = _ranges(_scaled(self.columns, across), _scaled(self.columns + 1, across))
        order = columns.argsort(kind="stable")
        tops, bottoms = (_scaled(rows[copied[order]], down) + top for rows in (self.tops, self.bottoms))
        return Spans(columns[order] + left, tops, bottoms)

    def within(self, window: Sequence[int]) -> "Spans":
        left, top, right, bottom = window
        tops, bottoms = np.maximum(self.tops, top), np.minimum(self.bottoms, bottom)
        kept = (self.columns >= left) & (self.columns < right) & (bottoms > tops)
        return Spans(self.columns[kept], tops[kept], bottoms[kept])

    def area(self) -> int:
        return int((self.bottoms - self.tops).sum())

    def iou(self, other: "Spans") -> float:
        either = Spans.union([self, other]).area()
        return (self.area() + other.area() - either) / max(1, either)

    def to_rle(self, height: int, width: int) -> Rle:
        starts, stops = _joined(self.columns * height + self.tops, self.columns * height + self.bottoms)
        return Rle.from_edges(np.stack([starts, stops], axis=1).ravel(), height, width)


@dataclass(frozen=True, eq=False)
class PlacedRle:
    """A tile's mask in the whole image. Most are duplicates that are dropped unseen, so it moves only when read."""

    mask: Rle
    warp: Warp

    def spans(self) -> Spans:
        assert self.warp.bounds is not None
        return Spans.of(self.mask).placed(self.warp.source_size, self.warp.bounds)

    kept_spans = cached_property(spans)


def _scaled(edges: Ints, scale: float) -> Ints:
    return np.ceil(edges * scale - 0.5).astype(np.int64)


def _ranges(starts: Ints, stops: Ints) -> tuple[Ints, Ints]:
    """Every number in each range, after the index of its range."""
    lengths = stops - starts
    owners = np.arange(len(lengths)).repeat(lengths)
    return owners, np.arange(len(owners)) + (stops - lengths.cumsum())[owners]


def _joined(starts: Ints, stops: Ints) -> tuple[Ints, Ints]:
    """Ranges that touch or overlap as one. Both ends are given sorted."""
    apart = np.ones(len(starts) + 1, bool)
    apart[1:-1] = starts[1:] > stops[:-1]
    return starts[apart[:-1]], stops[apart[1:]]
