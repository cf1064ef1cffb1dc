import math
from itertools import product

import numpy as np
import pytest

from foveal import Instances
from foveal.core import captions
from foveal.core.classes import ClassMap
from foveal.core.drawing import colour_of
from foveal.geometry.boxes import box_intersections
from foveal.geometry.masks import Polygons, mask_array

BLACK = np.zeros((400, 400, 3), np.uint8)


def grid(count, side, step, names=("cell",)):
    corners = 40 + step * np.array(list(product(range(count), repeat=2)))
    boxes = np.hstack([corners, corners + side]).astype(float)
    masks = mask_array(Polygons((box[[[0, 1], [2, 1], [2, 3], [0, 3]]],)) for box in boxes)
    classes = (np.arange(len(boxes)) >= 50) * (len(names) - 1)
    return Instances(boxes, classes, np.full(len(boxes), 0.9), masks, class_map=ClassMap.numbered(names))


@pytest.fixture
def painted(monkeypatch):
    """Each caption's place and colour."""
    spots = []
    monkeypatch.setattr(captions, "_paint", lambda pixels, label, spot, colour: spots.append((spot, colour)))
    return spots


def test_neighbours_of_one_class_differ_in_colour():
    centres = grid(12, 20, 20).draw(BLACK, captions=False)[50:280:20, 50:280:20]
    assert np.diff(centres, axis=0).any(axis=2).all() and np.diff(centres, axis=1).any(axis=2).all()


def test_with_several_classes_the_box_tells_the_class():
    picture = grid(2, 50, 100, ("cell", "dust")).draw(BLACK, captions=False)
    assert {tuple(picture[y, x].tolist()) for y, x in product((40, 140), (60, 160))} == {colour_of(0)}
    assert len({tuple(picture[y, x]) for y, x in product((60, 160), repeat=2)}) == 4


def test_outlines_alone_leave_the_object_as_it_is():
    picture = grid(1, 50, 0).draw(BLACK, fill=False, captions=False)
    assert picture[65, 39:42].any() and not picture[44:86, 44:86].any()


def test_every_object_of_a_sparse_scene_has_a_caption_and_none_overlap(painted):
    Instances([[50, 50, 150, 150], [55, 52, 155, 152], [250, 0, 390, 90]], [0, 0, 0], [0.9, 0.8, 0.7]).draw(BLACK)
    spots = np.array([spot for spot, _ in painted])
    assert len(spots) == 3 and np.count_nonzero(box_intersections(spots, spots)) == 3


def test_in_a_dense_scene_captions_give_way_but_each_class_keeps_one(painted):
    objects = grid(16, 14, 16, ("red cell", "white cell"))
    objects.draw(BLACK)
    assert [colour for _, colour in painted] == [colour_of(0), colour_of(1)]


def test_a_rotated_box_is_drawn_in_place_of_the_upright_one():
    boxes, turned = [[100, 100, 200, 200], [250, 250, 300, 300]], [[150, 150, 70, 70, math.pi / 4], [0] * 5]
    picture = Instances(boxes, [0, 0], rotated_boxes=turned).draw(BLACK, captions=False)
    assert picture[123:127, 123:127].any() and not picture[100, 100:120].any() and picture[250, 250].any()


def test_opencvs_order_is_kept():
    image = BLACK + np.uint8([1, 2, 3])
    np.testing.assert_array_equal(
        grid(1, 50, 0).draw(image[..., ::-1], bgr=True), grid(1, 50, 0).draw(image)[..., ::-1]
    )
