import tracemalloc

import cv2
import numpy as np
import pytest

from foveal.core.instances import Instances
from foveal.core.tiles import TileGrid
from foveal.geometry.boxes import box_ious, box_sides, clip_boxes
from foveal.geometry.masks import Patch, Rle, mask_array
from foveal.geometry.rotated import hulls_of
from foveal.inference import merging
from foveal.inference.merging import merge_views
from foveal.inference.tiling import Tiler

COLOURS = np.column_stack([range(256), np.random.default_rng(0).integers(256, size=(256, 2))]).astype(np.uint8)
"""By their red. Where two are blended, it is all but never one of these."""
TWO_TILES = TileGrid(100, 180, 100)
"""They share x from 80 to 100, and the whole view is not shrunk."""


class Painted:
    """Sees every object of a picture in which each has a colour of its own. Views of `blind` width show it nothing."""

    def __init__(self, masks=True, blind=None):
        self.masks, self.blind = masks, blind

    def stream(self, images, min_score, limit):
        return map(self.find, images)

    def find(self, image):
        labels = np.unique(image[..., 0][(image == COLOURS[image[..., 0]]).all(axis=2)])
        masks = [
            Rle.from_bitmap((image == COLOURS[label]).all(axis=2))
            for label in labels
            if label and image.shape[1] != self.blind
        ]
        found = Instances([mask.box() for mask in masks], np.zeros(len(masks)), np.full(len(masks), 0.9))
        return found.replace(masks=mask_array(masks)) if self.masks else found


def picture(labels):
    return COLOURS[labels]


def seen(*rows):
    """Each row is a box, a score and perhaps a class."""
    return Instances([row[:4] for row in rows], [(*row, 0)[5] for row in rows], [row[4] for row in rows])


def merged(left, right, whole=(), min_score=0.001):
    """All boxes are in the image's pixels."""
    moved = seen(*right).replace(boxes=seen(*right).boxes - [80, 0, 80, 0])
    found = merge_views(TWO_TILES, [seen(*left), moved], seen(*whole), min_score)
    return [(*box, round(score, 2)) for box, score in zip(found.boxes.tolist(), found.scores.tolist(), strict=True)]


@pytest.mark.parametrize("masks", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_objects_of_every_size_come_out_once_and_exactly(seed, masks):
    random, labels = np.random.default_rng(seed), np.zeros((330, 410), np.uint8)
    for label, side in enumerate([190, 110, 70, 45, 45, 25, 25, 25, *[12] * 120], 1):
        x, y = random.integers(0, (410 - side, 330 - side)).tolist()
        if not labels[y : y + side, x : x + side].any():
            labels[y : y + side, x : x + side] = label
    truth = Painted().find(picture(labels))
    [found] = Tiler(Painted(masks), 100).stream([picture(labels)], 0.5)
    assert sorted(found.boxes.tolist()) == sorted(truth.boxes.tolist())
    assert not masks or set(found.masks) == set(truth.masks)


def test_masks_join_crossing_bars_that_boxes_cannot_tell_apart():
    labels = np.zeros((300, 300), np.uint8)
    for label, start, end in ((1, (10, 20), (280, 250)), (2, (10, 45), (280, 275)), (3, (20, 280), (290, 30))):
        cv2.line(labels, start, end, label, 7)
    [found] = Tiler(Painted(blind=200), 100).stream([picture(labels)], 0.5)
    assert set(found.masks) == set(Painted().find(picture(labels)).masks)


def test_the_whole_view_gives_what_no_tile_recognises():
    labels = cv2.circle(np.zeros((400, 500), np.uint8), (260, 190), 150, 1, -1)
    [found] = Tiler(Painted(blind=100), 100).stream([picture(labels)], 0.5)
    assert np.abs(found.boxes - [110, 40, 411, 341]).max() < 5
    assert (found.masks[0].to_bitmap() != labels).sum() < 0.04 * labels.sum()


def test_an_image_that_fits_a_tile_is_predicted_as_it_is():
    image = picture(np.pad(np.ones((5, 5), np.uint8), ((0, 95), (30, 0))))
    assert next(Tiler(Painted(), 100).stream([image], 0.5)).boxes.tolist() == [[30, 0, 35, 5]]


LONG_LEFT, LONG_RIGHT = (20, 10, 100, 30), (80, 10, 160, 30)


@pytest.mark.parametrize(
    ("views", "expected"),
    [
        pytest.param(([], []), [], id="nothing"),
        pytest.param(([(5, 5, 15, 15, 0.3)], [], [], 0.5), [], id="nothing confident enough"),
        pytest.param(
            ([(85, 5, 95, 15, 0.6)], [(86, 5, 96, 15, 0.8)]), [(86, 5, 96, 15, 0.8)], id="the more confident of two"
        ),
        pytest.param(
            ([(93, 5, 100, 15, 0.9)], [(93, 5, 110, 15, 0.5)]), [(93, 5, 110, 15, 0.5)], id="a confident sliver"
        ),
        pytest.param(
            ([(85, 5, 95, 15, 0.9), (85, 7, 95, 17, 0.7)], [(85, 5, 95, 15, 0.6), (85, 7, 95, 17, 0.8)]),
            [(85, 5, 95, 15, 0.9), (85, 7, 95, 17, 0.8)],
            id="neighbours with an IoU of 0.67",
        ),
        pytest.param(
            ([(85, 5, 95, 15, 0.9)], [(85, 5, 95, 15, 0.8, 1)]),
            [(85, 5, 95, 15, 0.9), (85, 5, 95, 15, 0.8)],
            id="two classes",
        ),
        pytest.param(([(*LONG_LEFT, 0.9)], [(*LONG_RIGHT, 0.4)], [], 0.5), [(20, 10, 160, 30, 0.9)], id="two pieces"),
        pytest.param(([(*LONG_LEFT, 0.9)], [(*LONG_RIGHT, 0.01)]), [(*LONG_LEFT, 0.9)], id="an incredible piece"),
        pytest.param(([(*LONG_LEFT, 0.9)], [], [(21, 9, 160, 31, 0.7)]), [(21, 9, 160, 31, 0.9)], id="a missing piece"),
        pytest.param(
            ([(20, 10, 100, 30, 0.9)], [(80, 25, 160, 45, 0.8)], [(20, 10, 160, 45, 0.01)]),
            [(20, 10, 100, 30, 0.9), (80, 25, 160, 45, 0.8)],
            id="an incredible bridge",
        ),
        pytest.param(
            ([(20, 10, 100, 35, 0.6)], [(80, 60, 160, 90, 0.6)], [(20, 10, 160, 90, 0.7)]),
            [(20, 10, 160, 90, 0.7)],
            id="the ends of a slanted bar",
        ),
        pytest.param(([], [], [(5, 5, 12, 12, 0.9)]), [], id="a speck in the whole view"),
    ],
)
def test_merging_worked_by_hand(views, expected):
    assert merged(*views) == expected


def views_of(grid, boxes):
    for window, near in zip(grid.windows, grid.touching(boxes), strict=True):
        own = clip_boxes(boxes[near], tuple(window)) - window[[0, 1, 0, 1]]
        yield Instances(own, np.zeros(len(own)), np.full(len(own), 0.9), embeddings=near[:, None])


def test_a_crowd_of_thousands_is_kept_apart_with_few_comparisons(monkeypatch):
    compared = []
    monkeypatch.setattr(merging, "box_ious", lambda a, b: compared.append(len(a) * len(b)) or box_ious(a, b))
    corners = np.mgrid[0:1180:10, 0:1180:10].reshape(2, -1).T.astype(np.float32)
    grid, boxes = TileGrid(1200, 1200, 160), np.hstack([corners, corners + 16])
    found = merge_views(grid, list(views_of(grid, boxes)), seen(), 0.5)
    assert len(found) == len(boxes) == 13_924
    assert (found.boxes == boxes[found.embeddings[:, 0].astype(int)]).all()
    assert sum(compared) < len(boxes) ** 2 / 100


def test_a_mask_across_400_megapixels_needs_no_bitmap_of_its_size():
    grid, bar = TileGrid(20_000, 20_000, 2000), np.array([[100, 300, 19_900, 340]], np.float32)

    def with_masks(objects):
        sides = box_sides(objects.boxes).astype(int)
        patches = (
            Patch(*box[:2].astype(int), np.ones(side[::-1], bool))
            for box, side in zip(objects.boxes, sides, strict=True)
        )
        return objects.replace(masks=mask_array(patch.to_rle(2000, 2000) for patch in patches))

    tiles = [with_masks(objects) for objects in views_of(grid, bar)]
    tracemalloc.start()
    found = merge_views(grid, tiles, seen(), 0.5)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (found.masks[0].box().tolist(), found.masks[0].area()) == (bar[0].tolist(), 19_800 * 40)
    assert peak < 20e6


def test_slanted_neighbours_are_not_taken_for_each_other():
    """Their upright boxes are much alike, and each tile is surer of another."""
    bars = np.array([[499, 51, 70, 2, np.pi / 4], [501, 49, 70, 2, np.pi / 4]])
    grid = TileGrid(100, 1000, 560)
    tiles = []
    for left, scores in zip(grid.windows[:, 0], ([0.9, 0.45], [0.5, 0.85]), strict=True):
        own = bars - [left, 0, 0, 0, 0]
        tiles.append(Instances(hulls_of(own), [0, 0], scores, rotated_boxes=own))
    np.testing.assert_allclose(merge_views(grid, tiles, tiles[0][:0], 0.1).rotated_boxes, bars, atol=1e-3)
