import numpy as np
import pytest
import torch
from shapely import Polygon, box

from foveal import Instances
from foveal.geometry import ROTATED_BOXES
from foveal.geometry.rotated import corners_of, fitted_to, hulls_of, rotated_ious
from foveal.geometry.warps import Warp, mirror, zoom

SIZE, FAR = (100, 100), np.array([3000, 0, 0, 0, 0])


def awkward_boxes(seed):
    """Any, thin and square ones; then copies that are identical, in another form, nested, and side by side."""
    random = np.random.default_rng(seed)
    boxes = random.uniform([0, 0, 1, 1, -7], [40, 40, 60, 60, 7], (24, 5))
    boxes[:8, 3], boxes[8:16, 3] = boxes[:8, 2] / 300, boxes[8:16, 2]
    boxes[::3, 4] = random.integers(-4, 5, 8) * np.pi / 4
    beside = boxes.copy()
    beside[:, :2] += corners_of(boxes)[:, 1] - corners_of(boxes)[:, 0]
    other_form = boxes[:, [0, 1, 3, 2, 4]] + [0, 0, 0, 0, np.pi / 2]
    return (np.vstack([boxes, boxes, other_form, boxes * [1, 1, 1, 0.5, 1], beside]) + FAR).astype("f4")


@pytest.mark.parametrize("seed", range(2))
def test_iou_equals_shapely_s(seed):
    boxes = awkward_boxes(seed)
    shapes = np.array([Polygon(ring) for ring in corners_of(boxes.astype(float))])
    shared = np.array([[one.intersection(other, grid_size=1e-9).area for other in shapes] for one in shapes])
    areas = np.array([shape.area for shape in shapes])
    ious = ROTATED_BOXES.similarity(boxes, boxes, SIZE, np.zeros(len(boxes), bool))
    np.testing.assert_allclose(ious, shared / (areas[:, None] + areas - shared), atol=1e-6)
    assert ((ious > 0.01) & (ious < 0.99)).mean() > 0.2
    in_crowds = ROTATED_BOXES.similarity(boxes, boxes, SIZE, np.ones(len(boxes), bool))
    np.testing.assert_allclose(in_crowds, shared / areas[:, None], atol=1e-6)


def test_tensors_give_the_same_iou_and_finite_gradients():
    boxes = awkward_boxes(0)
    tensor = torch.tensor(boxes, requires_grad=True)
    ious = rotated_ious(tensor[:, None], tensor.detach(), torch)
    ious.sum().backward()
    np.testing.assert_allclose(
        ious.detach(), rotated_ious(*(own.astype(float) for own in (boxes[:, None], boxes))), atol=1e-3
    )
    assert tensor.grad.isfinite().all()


def test_a_rectangle_is_fitted_exactly_from_any_corner_in_either_direction():
    boxes = awkward_boxes(1).astype(float) - FAR
    np.testing.assert_allclose(corners_of(fitted_to(corners_of(boxes))), corners_of(boxes), atol=1e-4)
    assert rotated_ious(fitted_to(np.roll(corners_of(boxes)[:, ::-1], 2, axis=1)).astype(float), boxes).min() > 0.999


def warped(rotated, warp):
    rotated = np.array([rotated], np.float32)
    return Instances(hulls_of(rotated).clip(0, 100), [0], rotated_boxes=rotated).warp(warp)


def test_a_crop_shortens_a_box_along_itself():
    cut = warped([50, 50, 80, 6, 0.5], Warp.crop((0, 0, 50, 100), SIZE, (100, 50)))
    shown = Polygon(corners_of(np.array([50, 50, 80, 6, 0.5]))).intersection(box(0, 0, 50, 100))
    assert cut.rotated_boxes[0, 3:] == pytest.approx([6, 0.5], abs=1e-4)
    assert shown.difference(Polygon(corners_of(cut.rotated_boxes[0]))).area < 1e-3
    assert cut.rotated_boxes[0, 2] < 42 and cut.boxes[0, 2] == 50


def test_a_box_whose_bounds_alone_reach_into_a_crop_is_left_out():
    assert not len(warped([50, 50, 100, 4, np.pi / 4], Warp.crop((60, 0, 100, 40), SIZE, (40, 40))))


def test_the_image_s_own_edge_cuts_nothing():
    moved = warped([95, 50, 40, 10, 0.3], Warp.crop((0, 0, 100, 100), SIZE, SIZE).then(mirror(SIZE, True)))
    assert rotated_ious(moved.rotated_boxes[0], np.array([5, 50, 40, 10, -0.3])) > 0.9999


def test_a_stretch_keeps_the_long_axis():
    stretched = warped([30, 30, 40, 2, np.pi / 4], Warp(zoom(2, 1), (0, 0, 100, 100), SIZE, (100, 200)))
    assert stretched.rotated_boxes[0, [0, 1, 2, 4]] == pytest.approx([60, 30, 20 * 10**0.5, np.arctan(0.5)], abs=0.01)


def test_pieces_from_two_tiles_join_into_one():
    whole = np.array([50, 50, 80, 6, 0.5])
    halves = [whole + np.array([shift * np.cos(0.5), shift * np.sin(0.5), -30, 0, 0]) for shift in (-15, 15)]
    np.testing.assert_allclose(ROTATED_BOXES.join(np.array(halves), SIZE), whole, atol=1e-3)
    assert ROTATED_BOXES.overlap(halves[0][None], halves[1][None], (45, 0, 55, 100)) > 0.95
