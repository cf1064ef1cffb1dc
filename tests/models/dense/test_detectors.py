"""What holds for YOLOX, YOLOv8 and RTMDet alike."""

import numpy as np
import pytest
import torch

from foveal.core.preprocessing import IMAGENET_MEAN
from foveal.geometry.boxes import box_ious
from foveal.models.detector import Targets
from tests.models import learnt
from tests.models.dense.scenes import build, coloured_rectangles, random_targets, targets_of

PARAMETERS = {
    "yolox-nano": 912_159,
    "yolox-tiny": 5_055_855,
    "yolox-s": 8_968_255,
    "yolox-m": 25_326_495,
    "yolox-l": 54_208_895,
    "yolox-x": 99_071_455,
    "yolov8-n": 3_157_184,
    "yolov8-s": 11_166_544,
    "yolov8-m": 25_902_624,
    "yolov8-l": 43_691_504,
    "yolov8-x": 68_229_632,
    "rtmdet-tiny": 4_896_168,
    "rtmdet-s": 8_886_924,
    "rtmdet-m": 24_709_188,
    "rtmdet-l": 52_315_804,
    "rtmdet-x": 94_855_572,
    "rtmdet-ins-tiny": 5_638_187,
    "rtmdet-ins-s": 10_183_311,
    "rtmdet-ins-m": 27_575_111,
    "rtmdet-ins-l": 57_365_663,
    "rtmdet-ins-x": 102_703_767,
}
each_family = pytest.mark.parametrize("name", ["yolox-nano", "yolov8-n", "rtmdet-tiny"])


def summed(losses):
    return sum(loss.total / loss.count.clamp(min=1) for loss in losses.values())


@pytest.mark.parametrize(("name", "count"), PARAMETERS.items())
def test_published_parameter_counts_and_sizes(name, count):
    with torch.device("meta"):
        detector = build(name, 80)
    assert sum(parameter.numel() for parameter in detector.parameters()) == count
    assert detector.preparation.size == ((416, 416) if name in ("yolox-nano", "yolox-tiny") else (640, 640))


@each_family
@pytest.mark.parametrize("counts", [(0, 0), (0, 6)])
def test_every_parameter_gets_a_finite_gradient(name, counts):
    detector = build(name, 3)
    losses = detector.losses(detector(torch.randn(2, 3, 64, 96)), random_targets(0, counts, 64, 96, 3))
    assert losses.keys() == detector.loss_weights.keys()
    assert all(loss.count.item() > 0 if any(counts) else loss.count.item() == 0 for loss in losses.values())
    summed(losses).backward()
    assert all(parameter.grad.isfinite().all() for parameter in detector.parameters())


@pytest.mark.parametrize("name", ["yolox-nano", "yolov8-n", "rtmdet-tiny", "rtmdet-m"])
@pytest.mark.parametrize("bias", [-1e4, 1e4])
def test_wild_outputs_and_empty_boxes_give_finite_losses(name, bias):
    detector = build(name, 2)
    for layer in (*detector.box_layers, *detector.class_layers):
        torch.nn.init.constant_(layer.bias, bias)
    targets = targets_of([(5, 5, 30, 30, 1), (12, 4, 12, 20, 0), (9, 9, 9, 9, 0)], [])
    loss = summed(detector.losses(detector(torch.randn(2, 3, 32, 32)), targets))
    loss.backward()
    assert loss.isfinite()
    assert all(parameter.grad.isfinite().all() for parameter in detector.parameters())


@each_family
def test_boxes_and_losses_stay_in_fp32_under_autocast(name):
    detector = build(name, 2).to(memory_format=torch.channels_last)
    pixels, targets = coloured_rectangles(2, 64)
    with torch.autocast("cpu", torch.bfloat16):
        outputs = detector(detector.normalise(pixels))
        candidates = detector.candidates(outputs)
    torch.testing.assert_close(candidates, detector.candidates(outputs), rtol=0, atol=0)
    losses = [part for loss in detector.losses(outputs, targets).values() for part in (loss.total, loss.count)]
    assert {tensor.dtype for tensor in (*candidates, *losses)} == {torch.float32}


@each_family
def test_losses_never_wait_for_the_device(name):
    """Meta tensors hold no values, so anything that would read one back to the host fails."""
    detector = build(name, 3).to("meta")
    given = random_targets(0, (4, 0), 64, 64, 3)
    targets = Targets(given.boxes.to("meta"), given.classes.to("meta"), given.present.to("meta"), given.counts)
    summed(detector.losses(detector(torch.empty(2, 3, 64, 64, device="meta")), targets)).backward()
    assert all(parameter.grad.is_meta for parameter in detector.parameters())


@each_family
def test_class_tensors_are_all_that_depend_on_the_classes(name):
    with torch.device("meta"):
        detector, other = build(name, 3), build(name, 5)
    differing = {a for a, b in zip(detector.parameters(), other.parameters(), strict=True) if a.shape != b.shape}
    assert differing == set(detector.class_tensors())
    assert {len(tensor) for tensor in differing} == {3}


@each_family
@pytest.mark.parametrize("backbone", ["resnet10t", "vit_tiny_patch16_224"])
def test_the_neck_and_head_sit_on_another_backbone(name, backbone):
    detector, own = build(name, 2, backbone).eval(), build(name, 2)
    assert (detector.preparation.channels, detector.preparation.size) == ("rgb", own.preparation.size)
    assert detector.preparation.mean == (IMAGENET_MEAN if backbone == "resnet10t" else (127.5,) * 3)
    assert str(detector.neck) == str(own.neck)
    with torch.no_grad():
        boxes, scores = detector.candidates(detector.outputs(detector.backbone(torch.randn(1, 3, 64, 96)), (64, 96)))
    assert (boxes.shape, scores.shape) == ((1, 126, 4), (1, 126, 2))


@each_family
def test_it_learns(name):
    detector, _, pixels, labels = learnt.dense(name)
    with torch.no_grad():
        found = detector.decode(detector(detector.normalise(pixels)), min_score=0.01)
    for objects, truth in zip(found, labels, strict=True):
        right = box_ious(truth.boxes, objects.boxes[:2]) * (truth.classes[:, None] == objects.classes[:2])
        assert np.all(right.max(axis=1, initial=0) > 0.7), right
