import numpy as np
import pytest

from foveal.core.tiles import TileGrid
from foveal.geometry.boxes import box_intersections
from foveal.geometry.masks import Rle
from foveal.geometry.spans import Spans


def test_a_grid_worked_by_hand():
    grid = TileGrid(60, 250, 100)
    assert grid.windows.tolist() == [[0, 0, 100, 60], [75, 0, 175, 60], [150, 0, 250, 60]]
    assert grid.cores.tolist() == [[0, 0, 75, 60], [100, 0, 150, 60], [175, 0, 250, 60]]
    assert (list(grid.overlapping()), grid.whole_size) == ([(0, 1), (1, 2)], (48, 200))
    assert TileGrid(100, 40, 100).windows.tolist() == [[0, 0, 40, 100]]


@pytest.mark.parametrize("seed", range(20))
def test_tiles_hold_every_small_object_whole_and_know_their_neighbours(seed):
    random = np.random.default_rng(seed)
    (height, width), tile = random.integers(30, 500, 2).tolist(), int(random.integers(32, 128))
    grid, side = TileGrid(height, width, tile), tile // 5
    corners = random.integers(0, (width - side + 1, height - side + 1), (200, 2))
    boxes = np.hstack([corners, corners + side])
    shown = box_intersections(grid.windows, boxes)
    assert (shown.max(axis=0) == side**2).all()
    assert grid.windows.max(axis=0)[2:].tolist() == [width, height]
    assert [near.tolist() for near in grid.touching(boxes)] == [np.flatnonzero(row).tolist() for row in shown]
    pairs = np.argwhere(np.triu(box_intersections(grid.windows, grid.windows), 1))
    assert sorted(map(list, grid.overlapping())) == pairs.tolist()


@pytest.mark.parametrize("density", [0, 0.1, 0.5, 0.95, 1])
@pytest.mark.parametrize("window", [(0, 0, 7, 9), (3, 2, 10, 11), (1, 0, 22, 27)])
def test_spans_do_what_bitmaps_do(density, window):
    one, other = np.random.default_rng(0).random((2, 9, 7)) < density
    left, top, right, bottom = window
    size, zoom = (bottom + top, right + 1), (bottom - top) // 9
    bitmaps = np.zeros((2, *size), bool)
    bitmaps[:, top:bottom, left:right] = np.stack([one, other]).repeat(zoom, 1).repeat(zoom, 2)
    spans = [Spans.of(Rle.from_bitmap(bitmap)).placed((9, 7), window) for bitmap in (one, other)]
    assert spans[0].to_rle(*size) == Rle.from_bitmap(bitmaps[0])
    assert Spans.union(spans).to_rle(*size) == Rle.from_bitmap(bitmaps.any(axis=0))
    assert spans[0].iou(spans[1]) == bitmaps.all(axis=0).sum() / max(1, bitmaps.any(axis=0).sum())
    assert spans[0].within((2, 3, 6, 8)).area() == bitmaps[0, 3:8, 2:6].sum()
