"""What holds for the three mask heads alike, and hand-worked values of each."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from msgspec import structs

from foveal import Instances, Targets
from foveal.core.classes import ClassMap
from foveal.core.masks import Patch, mask_array
from foveal.models.catalogue import build_detector, name_architecture
from foveal.models.dense.assignment import centre_offsets
from foveal.models.dfine.masks import QueryMasks, TrueMasks
from foveal.models.quick.masks import BoxMasks
from foveal.models.rtmdet.masks import DynamicMasks
from foveal.models.transfer import transfer_weights
from tests.models.dense.scenes import grid_for
from tests.models.dfine.scenes import total

SIDE = 64
SMALL = {"quick": ("test_resnet", {}), "rtmdet-ins-tiny": (None, {}), "dfine-n": ("test_resnet", {"denoising": 8})}
each_head = pytest.mark.parametrize("name", SMALL)


def build(name, masks=True):
    torch.manual_seed(0)
    backbone, options = SMALL[name]
    architecture = structs.replace(name_architecture(name, backbone), options=options, masks=masks)
    return build_detector(architecture, 2).to(memory_format=torch.channels_last)


def triangles(count):
    """Two to an image, each filling a random half of its box: the box alone has an IoU of a half with it."""
    random = np.random.default_rng(0)
    pixels, images = random.integers(0, 60, (count, SIDE, SIDE, 3), np.uint8), []
    for image in pixels:
        patches = []
        for kind in range(2):
            bitmap = np.rot90(np.tri(30, dtype=bool), random.integers(4))
            patches.append(Patch(32 * kind + 1, int(random.integers(SIDE - 30)), bitmap))
            image[patches[-1].region][bitmap, kind] = 230
        images.append(Instances([patch.box() for patch in patches], [0, 1], masks=mask_array(patches)))
    return torch.from_numpy(pixels), images


def losses_of(detector, pixels, images):
    targets = Targets.pad(images, pixels.device, tuple(pixels.shape[1:3]))
    return detector.losses(detector(detector.normalise(pixels), targets), targets)


@each_head
def test_it_learns_masks(name):
    detector, (pixels, images), steps = build(name), triangles(3), 100
    optimizer = torch.optim.AdamW(detector.parameters(), fused=True)
    rate = 1e-3 if name == "dfine-n" else 3e-3
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, rate, steps, pct_start=0.1, cycle_momentum=False)
    for _ in range(steps):
        optimizer.zero_grad()
        total(losses_of(detector, pixels, images)).backward()
        torch.nn.utils.clip_grad_norm_(detector.parameters(), 1)
        optimizer.step()
        schedule.step()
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
def test_an_image_with_nothing_sure_has_no_masks(name):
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
    return Targets.pad([Instances([patch.box()], [0], masks=mask_array([patch]))], mask_size=size)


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
    masks = QueryMasks(torch.ones(1, 1, 1, 1), torch.tensor([[[[math.log(3), 0], [0, 0]]]]))
    truth = TrueMasks.of(Targets.pad([objects], mask_size=(8, 8)), masks)
    losses = truth.losses(masks, np.zeros((1, 1, 1), int))
    assert losses["mask"].total.item() == pytest.approx((math.log(4 / 3) + math.log(2)) / 2)
    assert (losses["dice"].total.item(), losses["dice"].count.item()) == pytest.approx((1 - 1.5 / 2.25, 1), abs=1e-5)
    focal = (0.25 / 16 * math.log(4 / 3) + 3 * 0.75 / 4 * math.log(2)) / 4
    assert truth.costs(masks).item() == pytest.approx(focal + 1 - 1.5 / 3.25, abs=1e-5)
