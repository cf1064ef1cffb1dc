import weakref

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from foveal.models.dense import assignment
from foveal.models.dense.assignment import assign, points_inside
from foveal.models.dense.inside import Inside
from foveal.models.dense.soft_labels import soft_label_assigner
from foveal.models.detector import Targets
from foveal.models.yolov8.loss import listed_task_aligned_assigner, task_aligned_assigner
from foveal.models.yolox.loss import simota_assigner
from tests.models.dense import plain
from tests.models.dense.scenes import grid_for, random_predictions, random_targets, targets_of

PLAIN = {
    simota_assigner: plain.simota,
    task_aligned_assigner: plain.task_aligned,
    listed_task_aligned_assigner: plain.task_aligned,
    soft_label_assigner: plain.soft_label,
}
each_assigner = pytest.mark.parametrize("assigner", PLAIN)


def inputs_for(assigner, seed, targets, height, width):
    grid = grid_for(height, width, offset=0 if assigner is soft_label_assigner else 0.5)
    logits, boxes = random_predictions(seed, grid, targets, 4)
    return logits.sigmoid() if assigner is simota_assigner else logits, boxes, grid, targets


@each_assigner
@pytest.mark.parametrize(("seed", "height", "width"), [(0, 96, 128), (1, 128, 64), (2, 96, 96), (3, 32, 32)])
def test_a_batch_is_assigned_as_each_image_is_plainly(assigner, seed, height, width):
    inputs = inputs_for(assigner, seed, random_targets(seed, (7, 0, 1, 25), height, width, 4), height, width)
    found, expected = assign(assigner, *inputs), plain.run(PLAIN[assigner], *inputs)
    assert len(expected[3]) > 5
    for objects, positive, quality, wanted in zip(*found, expected, strict=True):
        points = sorted(wanted)
        assert positive.nonzero()[:, 0].tolist() == points
        assert objects[points].tolist() == [wanted[point][0] for point in points]
        assert quality[points].tolist() == pytest.approx([wanted[point][1] for point in points], abs=1e-5)
        assert not quality[~positive].any()


@each_assigner
def test_grouping_changes_nothing(assigner, monkeypatch):
    inputs = inputs_for(assigner, 0, random_targets(0, (3, 12, 0, 0, 5), 96, 96, 4), 96, 96)
    whole = assign(assigner, *inputs)
    monkeypatch.setattr(assignment, "MAX_PAIRS_ON_CPU", 2 * 12 * 189)
    torch.testing.assert_close(assign(assigner, *inputs), whole)


@each_assigner
def test_of_two_identical_objects_the_first_takes_every_point(assigner):
    found = assign(assigner, *inputs_for(assigner, 0, targets_of([(10, 12, 50, 44, 1)] * 2), 64, 64))
    assert set(found.objects[found.positive].tolist()) == {0}


@each_assigner
def test_padding_takes_no_point_even_beside_an_object_in_the_corner(assigner):
    targets = targets_of([(0, 0, 14, 14, 0)], [(30, 30, 60, 60, 0)] * 3)
    found = assign(assigner, *inputs_for(assigner, 0, targets, 64, 64))
    assert set(found.objects[0, found.positive[0]].tolist()) == {0}


@each_assigner
def test_a_diverged_model_still_gets_objects_that_exist(assigner):
    classes, boxes, grid, targets = inputs_for(assigner, 0, random_targets(0, (9,), 64, 64, 4), 64, 64)
    found = assign(assigner, classes * torch.nan, boxes * torch.nan, grid, targets)
    assert set(found.objects.flatten().tolist()) <= set(range(9))


def test_the_centre_prior_does_not_overflow_across_a_large_image():
    # The speck holds no point, so it must take one of the other object's, some 60 cells away.
    targets = targets_of([(1, 1, 3, 3, 0), (500, 4, 510, 12, 1), (404, 4, 412, 12, 1)])
    found = assign(soft_label_assigner, *inputs_for(soft_label_assigner, 0, targets, 32, 512))
    assert found.quality.isfinite().all()
    assert sorted(found.objects[found.positive].tolist()) == [1, 2]


def test_a_point_on_an_edge_is_not_inside():
    grid = grid_for(32, 64)
    inside = points_inside(grid, targets_of([(4, 4, 21, 20, 0)]))[0, 0].bool()
    assert grid.points[inside].tolist() == [[12, 12], [20, 12], [8, 8], [16, 16]]


def test_the_listed_pairs_are_those_inside():
    grid = grid_for(32, 64)
    targets = targets_of([(4, 4, 21, 20, 0), (-9, -9, 99, 99, 0), (5, 5, 6, 6, 0)], [], [(12, 0, 60, 28, 0)])
    images, objects, points = points_inside(grid, targets).nonzero().T
    listed = Inside.of(grid, targets)
    assert listed.objects.tolist() == (3 * images + objects).tolist()
    assert listed.points.tolist() == (len(grid.points) * images + points).tolist()


class PeakMemory(TorchDispatchMode):
    """The most bytes that tensors made inside it held at one time."""

    def __init__(self):
        super().__init__()
        self.peak, self.live = 0, weakref.WeakSet()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        self.live.update(part.untyped_storage() for part in torch.utils._pytree.tree_leaves(result))
        self.peak = max(self.peak, sum(storage.nbytes() for storage in self.live))
        return result


@pytest.mark.parametrize("assigner", [simota_assigner, task_aligned_assigner, soft_label_assigner])
def test_memory_is_bounded_for_a_thousand_objects_an_image(assigner):
    images, objects, points = 16, 1000, 8400
    with torch.device("meta"):
        classes, boxes = torch.empty(images, points, 80), torch.empty(images, points, 4)
        present = torch.ones(images, objects, dtype=torch.bool)
        targets = Targets(torch.empty(images, objects, 4), present.long(), present, (objects,) * images)
    with PeakMemory() as memory:
        assign(assigner, classes, boxes, grid_for(640, 640, device="meta"), targets)
    # One cost matrix for the whole batch would take 540 MB, and an assigner needs about ten at a time.
    assert 4 * objects * points < memory.peak < 600e6
