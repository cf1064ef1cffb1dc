"""What holds for the three mask heads alike, and hand-worked values of each."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from foveal import Instances, Targets
from foveal.core.classes import ClassMap
from foveal.geometry.masks import Patch, mask_array
from foveal.models.dense.assignment import centre_offsets
from foveal.models.dfine.masks import QueryMasks, TrueMasks
from foveal.models.heads.masks import MaskHead
from foveal.models.postprocess import Selected
from foveal.models.quick.masks import BoxMasks
from foveal.models.rtmdet.masks import DynamicMasks
from foveal.models.weights import transfer_weights
from tests.models.dense.scenes import grid_for
from tests.models.dfine.scenes import total
from tests.models.learnt import SEGMENTERS, SIDE, losses_of, segmenter, segmenter_architecture, triangles, untrained

each_head = pytest.mark.parametrize("name", SEGMENTERS)


def build(name, masks=True):
    return untrained(segmenter_architecture(name, masks))


@each_head
def test_it_learns_masks(name):
    detector, _, pixels, images = segmenter(name)
    with torch.no_grad():
        found = detector.decode(detector(detector.normalise(pixels)), 0.01)
    ious = []
    for objects, truth in zip(found, images, strict=True):
        for kind, mask in enumerate(truth.masks):
            got, true = (
                one.to_rle(SIDE, SIDE).to_bitmap() for one in (objects.masks[objects.classes == kind][0], mask)
            )
            ious.append((got & true).sum() / (got | true).sum())
    assert np.mean(ious) > 0.75, ious


@each_head
@pytest.mark.parametrize(("objects", "masked"), [(0, 0), (2, 0), (2, 1)])
def test_objects_with_no_mask_train_boxes_alone_and_every_parameter_is_reached(name, objects, masked):
    detector, (pixels, (first, second)) = build(name), triangles(2)
    masks = mask_array([*first.masks[:masked], None, None][:objects])
    # Not square, as when the size changes during training.
    losses = losses_of(
        detector, pixels.repeat(1, 1, 2, 1)[:, :, :96], [first[:objects].replace(masks=masks), second[:0]]
    )
    assert losses.keys() == detector.loss_weights.keys()
    total(losses).backward()
    assert all(parameter.grad.isfinite().all() for parameter in detector.parameters())
    assert (losses["mask"].count > 0) == bool(masked)
    assert any(parameter.grad.any() for parameter in detector.mask_head.parameters()) == bool(masked)


@each_head
def test_mask_losses_stay_in_fp32_under_autocast(name):
    detector, (pixels, images) = build(name), triangles(2)
    targets = Targets.pad(images, "cpu", detector.heads, (SIDE, SIDE))
    with torch.autocast("cpu", torch.bfloat16):
        outputs = detector(detector.normalise(pixels), targets)
    loss = detector.losses(outputs, targets)["mask"].total
    assert (loss.dtype, loss.isfinite()) == (torch.float32, True)


@pytest.mark.parametrize(("confident", "kept"), [(20, 100), (150, 150)])
def test_past_a_hundred_only_objects_that_any_threshold_could_report_get_masks(confident, kept):
    scores = torch.where(torch.arange(300) < confident, 0.05, 0.049)
    assert len(Selected(torch.zeros(300, 4), torch.zeros(300), scores, torch.zeros(300)).thinned(300).boxes) == kept


@each_head
def test_an_image_with_no_detections_has_no_masks(name):
    detector = build(name).eval()
    with torch.no_grad():
        (found,) = detector.decode(detector(detector.normalise(triangles(1)[0])), 1)
    assert len(found) == len(found.masks) == 0


@pytest.mark.parametrize("name", ["quick", "dfine-n"])
def test_a_detector_starts_a_segmenter_and_the_other_way_round(name):
    classes = ClassMap.numbered("ab")
    for masks in (False, True):
        source, target = build(name, masks), build(name, not masks)
        for parameter in source.parameters():
            parameter.detach().add_(1)
        transfer_weights(source, classes, target, classes)
        old, new = source.state_dict(), target.state_dict()
        assert {key.partition(".")[0] for key in old.keys() ^ new.keys()} == {"mask_head"}
        assert all(torch.equal(old[key], new[key]) for key in old.keys() & new.keys())


def one_mask(patch, size=(32, 32)):
    return Targets.pad([Instances([patch.box()], [0], masks=mask_array([patch]))], "cpu", [MaskHead], size)


def test_targets_say_how_much_of_each_cell_is_covered_and_where_the_centroid_is():
    targets = one_mask(Patch(2, 4, np.array([[1] * 8] * 2 + [[1] * 2 + [0] * 6] * 2, bool)))
    grid = targets.masks.on_grid(4)
    assert grid[0, 1, :4].tolist() == [128, 128, 64, 0]
    assert grid.sum() == 320
    assert targets.masks.centroids().tolist() == [pytest.approx([5.4, 5.4])]
    x, _ = centre_offsets(grid_for(32, 32), replace(targets, centres=targets.masks.centroids()[None]))
    assert x[0, 0, 0].item() == pytest.approx((4 - 5.4) / 8)


def test_a_moved_box_gets_the_part_of_the_mask_that_it_covers(monkeypatch):
    bitmap = np.ones((20, 20), bool)
    bitmap[10:, 10:] = False
    monkeypatch.setattr("foveal.models.quick.masks._JITTER", 0.25)
    monkeypatch.setattr(torch, "rand_like", lambda like: like.new_tensor([[1, 0.5, 1, 0.5]]))  # 5 px to the right
    truth = BoxMasks(3, 8).trained_on(torch.zeros(1, 3, 4, 4), one_mask(Patch(4, 4, bitmap)).masks).truth[0]
    assert truth[[0, 27]].sum(dim=1).tolist() == pytest.approx([21, 7], abs=0.01)


def test_dynamic_masks_are_three_layers_over_offsets_and_prototypes():
    torch.manual_seed(0)
    grid, points = grid_for(32, 64, offset=0), torch.tensor([[5, 37, 41]])
    masks = DynamicMasks(torch.randn(1, 42, 169), torch.randn(1, 8, 4, 8))
    for point, got in zip(points[0], masks.logits(grid, points)[0], strict=True):
        offsets = (grid.points[point] - grid.points[:32]) / (8 * grid.strides[point])
        w1, w2, w3, b1, b2, b3 = masks.kernels[0, point].split([80, 64, 8, 8, 8, 1])
        hidden = (torch.cat([offsets, masks.prototypes[0].flatten(1).T], dim=1) @ w1.view(8, 10).T + b1).relu()
        torch.testing.assert_close(got.flatten(), (hidden @ w2.view(8, 8).T + b2).relu() @ w3 + b3, atol=1e-3, rtol=0)


def test_query_mask_losses_look_inside_the_box_and_matching_looks_everywhere():
    """The object fills one of its box's two cells, in a map of four. The chances are 3/4, 1/2, and 1/2 outside."""
    objects = Instances([[0, 0, 8, 4]], [0], masks=mask_array([Patch(0, 0, np.ones((4, 4), bool))]))
    masks = QueryMasks(torch.ones(1, 1, 1, 1), (torch.tensor([[[math.log(3), 0], [0, 0]]]),))
    truth = TrueMasks.of(Targets.pad([objects], "cpu", [MaskHead], (8, 8)), masks)
    losses = truth.losses(masks, np.zeros((1, 1, 1), int))
    assert losses["mask"].total.item() == pytest.approx((math.log(4 / 3) + math.log(2)) / 2)
    assert (losses["dice"].total.item(), losses["dice"].count.item()) == pytest.approx((1 - 1.5 / 2.25, 1), abs=1e-5)
    focal = (0.25 / 16 * math.log(4 / 3) + 3 * 0.75 / 4 * math.log(2)) / 4
    assert truth.costs(masks).item() == pytest.approx(focal + 1 - 1.5 / 3.25, abs=1e-5)
