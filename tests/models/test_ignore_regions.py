"""No family's loss calls a prediction on an ignore region background."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from examples.custom_model import GridDetector
from foveal import Instances, Targets
from foveal.core.card import Architecture
from foveal.geometry.boxes import box_areas, box_intersections
from foveal.geometry.masks import Patch, mask_array
from foveal.models.catalogue import build_detector
from foveal.models.heads.masks import MaskHead
from foveal.models.hub.loading import import_pretrained
from foveal.models.queries.boxes import to_pixels
from tests.engine.test_host_syncs import Reads, Writes
from tests.models.hub.tiny import save_tiny
from tests.models.owlvit.tiny import shrink

SIZE = (64, 64)
OBJECT, REGION = [8, 12, 28, 42], [0, 0, 38, 64]
BUILT = {
    "quick": Architecture("quick-resnet18", "test_resnet", masks=True),
    "yolox": Architecture("yolox-nano"),
    "yolov8": Architecture("yolov8-n"),
    "rtmdet": Architecture("rtmdet-tiny"),
    "rtmdet-ins": Architecture("rtmdet-ins-tiny", masks=True),
    "dfine vfl": Architecture("dfine-n", "test_resnet", {"queries": 16, "class_loss": "vfl"}, masks=True),
    "dfine mal": Architecture("dfine-n", "test_resnet", {"queries": 16, "class_loss": "mal"}),
}


@pytest.fixture(scope="module", params=[*BUILT, "detr", "conditional", "rt_detr", "owlvit", "example"])
def detector(request, tmp_path_factory):
    torch.manual_seed(0)
    if request.param in BUILT:
        return build_detector(BUILT[request.param], 2)
    if request.param == "owlvit":
        with pytest.MonkeyPatch.context() as patch:
            shrink(patch)
            owlvit = build_detector(Architecture("quick-owlvit", masks=True), 2)
        # Its four boxes are then the corners of the input, and the object fits just one of the two on the region.
        owlvit.box_head.dense2.weight.data.zero_()
        owlvit.box_head.dense2.bias.data = torch.tensor([-0.5, -0.5, 0, 0])
        return owlvit
    if request.param == "example":
        return GridDetector(2, 64)
    save_tiny(request.param, folder := tmp_path_factory.mktemp("hub"), randomise=False)
    return import_pretrained(str(folder))[0].train()


def labels(objects=(), regions=()):
    masks = mask_array([Patch(8, 12, np.ones((30, 20), bool))] * (len(regions) + len(objects)))
    crowd = [True] * len(regions) + [False] * len(objects)
    return Instances([*regions, *objects], [0] * len(regions) + [1] * len(objects), masks=masks, crowd=crowd)


def forward(detector, images):
    torch.manual_seed(0)
    targets = Targets.pad(images, "cpu", detector.heads, SIZE)
    return detector(torch.randn(2, 3, *SIZE), targets), targets


def total(detector, outputs, targets):
    return sum(loss.total / loss.count.clamp(min=1) for loss in detector.losses(outputs, targets).values())


def heads(outputs):
    """Each tensor of logits, with its (..., B, P, 4) boxes in pixels and, in a dense head, its points."""
    if hasattr(outputs, "predictions"):
        return [(own.logits, to_pixels(own.boxes, SIZE), None) for own in (outputs.predictions, outputs.denoised[0])]
    if hasattr(outputs, "objectness"):
        return [(outputs.objectness, outputs.boxes(), outputs.grid.points)]
    if hasattr(outputs, "tokens"):
        return [(outputs.logits, outputs.boxes, None)]
    if hasattr(outputs, "grid"):
        return [(outputs.logits, outputs.boxes() if callable(outputs.boxes) else outputs.boxes, outputs.grid.points)]
    return [(outputs.logits, to_pixels(outputs.boxes, SIZE), None)] if hasattr(outputs, "size") else [outputs[::-1]]


def lie_on(region, boxes, points):
    flat = boxes.detach().reshape(-1, 4).numpy()
    inside = torch.from_numpy(box_intersections(flat, np.array([region]))[:, 0] >= box_areas(flat) / 2)
    inside = inside.view(boxes.shape[:-1])
    return inside if points is None else inside | (points[:, 0] <= region[2])


def gradients(detector, outputs, targets):
    """(..., B, P, K) for each head."""
    own = heads(outputs)
    found = torch.autograd.grad(total(detector, outputs, targets), [head[0] for head in own], retain_graph=True)
    return [gradient.view(*head[1].shape[:-1], -1) for gradient, head in zip(found, own, strict=True)]


def test_only_what_is_assigned_to_an_object_trains_on_a_region(detector):
    outputs, targets = forward(detector, [labels([OBJECT], [REGION]), labels()])
    ignoring, plain = (gradients(detector, outputs, own) for own in (targets, replace(targets, ignored=())))
    trained = 0
    for (_, boxes, points), with_region, without in zip(heads(outputs), ignoring, plain, strict=True):
        on_region = lie_on(REGION, boxes, points)
        on_region[..., 1, :] = False
        silent = ~with_region.any(dim=-1)
        assert without.any(dim=-1).all()
        assert silent.any()
        assert not silent[~on_region].any()
        torch.testing.assert_close(with_region[~silent], without[~silent])
        # Background only ever lowers a class's score, so what raises one is assigned.
        assert (without[silent][:, :2] > 0).all()
        trained += (on_region & ~silent).sum()
        assert (on_region & ~silent).sum(dim=-1).max() <= (13 if points is not None else max(1, boxes.shape[-2] // 2))
    assert trained


def test_with_no_object_exactly_the_predictions_on_a_region_get_no_gradient(detector):
    outputs, targets = forward(detector, [labels([], [REGION]), labels([OBJECT])])
    for (_, boxes, points), gradient in zip(heads(outputs), gradients(detector, outputs, targets), strict=True):
        on_region = lie_on(REGION, boxes, points)[..., 0, :]
        assert on_region.any()
        assert torch.equal(~gradient[..., 0, :, :].any(dim=-1), on_region)


def test_an_image_that_is_all_region_teaches_nothing_but_reaches_every_parameter(detector):
    outputs, targets = forward(detector, [labels([], [[-999, -999, 999, 999]])] * 2)
    loss = total(detector, outputs, targets)
    assert loss == 0
    trainable = [parameter for parameter in detector.parameters() if parameter.requires_grad]
    assert all((gradient == 0).all() for gradient in torch.autograd.grad(loss, trainable))


def test_a_class_that_is_not_labelled_is_never_pushed_down_but_the_others_are(detector):
    everywhere = labels([], [[-999, -999, 999, 999]]).replace(ignored_classes=[[True, False]])
    outputs, targets = forward(detector, [everywhere, labels([OBJECT]).replace(ignored_classes=[[False, False]])])
    is_yolox = hasattr(outputs, "objectness")
    logits = outputs.logits if is_yolox else heads(outputs)[0][0]
    (gradient,) = torch.autograd.grad(total(detector, outputs, targets), logits)
    assert (gradient[..., 0, :, 0] <= 0).all()
    assert (gradient[..., 0, :, 1] > 0).all()
    assert (gradient[..., 1, :, 0] > 0).any()


@pytest.mark.parametrize("name", ["yolox", "yolov8", "rtmdet", "dfine mal"])
def test_regions_add_no_wait_for_the_device(name):
    on_device, counts = build_detector(BUILT[name], 2).to("meta"), []
    for regions in [], [REGION]:
        with Reads(waits := []), Writes(waits):
            targets = Targets.pad([labels([OBJECT], regions), labels()], "meta")
            on_device.losses(on_device(torch.empty(2, 3, *SIZE, device="meta"), targets), targets)
        counts.append(len(waits))
    assert counts[0] == counts[1]


def test_a_region_is_never_among_the_objects():
    targets = Targets.pad([labels([OBJECT], [REGION]), Instances.empty()], "cpu", [MaskHead], SIZE)
    assert (targets.counts, targets.boxes[0].tolist(), targets.masks.slots.tolist()) == ((1, 0), [OBJECT], [0])
    assert [own.tolist() for own in targets.ignored] == [[REGION], []]
    assert Targets.pad([labels([OBJECT])]).ignored == ()


def test_a_prediction_is_on_a_region_by_half_of_its_box_or_by_its_cell():
    targets = Targets.pad([labels([], [[90, 90, 91, 91]] * 100 + [[0, 0, 10, 10]])])
    boxes = torch.tensor([[[5.0, 0, 15, 10], [6, 0, 16, 10], [0, 0, 40, 40], [20, 20, 22, 22], [30, 5, 30, 5]]])
    points = torch.tensor([[11.0, 5], [11, 5], [5, 5], [21, 21], [30, 5]])
    assert targets.ignores(boxes).tolist() == [[True, False, False, False, False]]
    assert targets.ignores(boxes, points).tolist() == [[True, False, True, False, False]]
