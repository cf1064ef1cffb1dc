"""Keypoints and rotated boxes, from each family's training step to an export."""

from itertools import product

import numpy as np
import pytest
import torch
from PIL import Image

import foveal
from foveal import Instances
from foveal.core.card import ModelCard
from foveal.core.classes import ClassMap
from foveal.geometry.boxes import box_ious
from foveal.geometry.rotated import rotated_ious
from foveal.geometry.skeleton import Skeleton
from foveal.geometry.warps import Warp, shift, zoom
from foveal.metrics.detection import score_detections
from foveal.models.catalogue import build_detector
from foveal.models.heads.rotated import RotatedBoxHead, _decoded, _encoded
from foveal.models.storage import write_model
from foveal.models.weights import transfer_weights
from tests.arrows import CLASSES
from tests.deploy.tracing import trace_once
from tests.models import learnt
from tests.models.dfine.scenes import total
from tests.slow import slow_except

KEYS = {"pose": "keypoints", "obb": "obb"}
EVERY = [*product(("quick", "quick-owlvit", "yolov8-n", "rtmdet-tiny", "dfine-n"), KEYS)]


@pytest.mark.usefixtures("tiny_owlvit")
@pytest.mark.parametrize(("name", "task"), EVERY)
def test_every_parameter_gets_a_gradient_even_with_nothing_to_learn(name, task):
    detector = learnt.untrained(learnt.region_architecture(name, task))
    pixels = torch.randint(256, (2, 64, 64, 3), dtype=torch.uint8)
    losses = learnt.losses_of(detector, pixels, [Instances.empty(), Instances([[5, 5, 30, 30]], [0])])
    total(losses).backward()
    assert losses.keys() == detector.loss_weights.keys() and losses[detector.region_head.loss_name].total == 0
    assert all(own.grad.isfinite().all() for own in detector.region_head.parameters())
    with torch.no_grad():
        nothing = detector.eval().decode(detector(detector.normalise(pixels)), 1.1)[0]
    assert not len(nothing) and nothing.geometries == detector.geometries


@pytest.mark.parametrize(
    ("name", "task"),
    [("quick", "pose"), ("quick", "obb"), ("yolov8-n", "obb"), ("rtmdet-tiny", "pose"), ("dfine-n", "pose")],
)
def test_it_learns(name, task):
    detector, _, pixels, labels = learnt.with_region_head(name, task)
    with torch.no_grad():
        found = detector.decode(detector(detector.normalise(pixels)), 0.01)
    assert score_detections(labels, found, CLASSES)[KEYS[task]]["AP75"] > 0.7


@pytest.mark.parametrize("task", slow_except(KEYS, "pose"))
def test_points_and_corners_land_on_their_labels_in_tiles_and_in_exports(task, tmp_path, monkeypatch):
    trace_once(monkeypatch, task)
    detector, architecture, pixels, labels = learnt.with_region_head("quick", task)
    card = ModelCard(task=task, architecture=architecture, classes=CLASSES, preparation=detector.preparation)
    write_model(source := tmp_path / "model.safetensors", detector.state_dict(), card)
    formats = "onnx", "openvino", "ncnn"
    models = [source, *(foveal.export(source, to=to, out=tmp_path / to)["path"] for to in formats)]
    enlarged = np.asarray(Image.fromarray(pixels[0].numpy()).resize((192, 192)))
    in_last_tile = np.pad(enlarged, ((0, 0), (400, 0), (0, 0)))
    for path in models:
        for image, tile in ((enlarged, None), (in_last_tile, 192)):
            found, left = foveal.load(path, tile=tile).predict(image, score=0.1), image.shape[1] - 192
            truth = labels[0].warp(Warp(shift(left, 0) @ zoom(3, 3), (0, 0, 64, 64), (64, 64), image.shape[:2]))
            found = found[box_ious(truth.boxes, found.boxes).argmax(axis=1)]
            if task == "pose":
                np.testing.assert_allclose(found.keypoints[..., :2], truth.keypoints[..., :2], atol=4)
            else:
                assert rotated_ious(found.rotated_boxes, truth.rotated_boxes).min() > 0.75
        assert not len(foveal.load(path).predict(enlarged, score=1))


def test_every_form_of_a_box_has_one_code_and_a_square_keeps_its_angle():
    boxes = torch.tensor([[5, 6, 30, 4, 1.2], [5, 6, 10, 10, 0.5], [5, 6, 10, 11, -0.78]])
    regions = torch.tensor([4.0, 4, 40, 40, 0]).expand(3, 5)
    other_forms = boxes[:, [0, 1, 3, 2, 4]] + torch.tensor([0, 0, 0, 0, 3 * torch.pi / 2])
    torch.testing.assert_close(_encoded(other_forms, regions), _encoded(boxes, regions))
    assert rotated_ious(_decoded(_encoded(boxes, regions), regions), boxes, torch).min() > 0.999


def test_nms_keeps_slanted_neighbours_and_other_classes_and_drops_the_worse_copy():
    first = [50, 50, 100, 8, torch.pi / 4]
    values = torch.tensor([[first, [56, 44, *first[2:]], [51, 51, *first[2:]], first, [*first[:4], -torch.pi / 4]]])
    values = torch.cat([values, torch.tensor([[[0.5], [1], [1], [1], [1]]])], dim=2)
    revised = RotatedBoxHead([8]).revise(values, torch.tensor([[0, 0, 0, 1, 0]]), torch.full((1, 5), 0.5))
    assert revised.scores.tolist() == [[-1, 0.5, 0.5, 0.5, 0.5]]


@pytest.mark.parametrize(
    ("names", "sources"),
    [(("x", "y"), {0: 0, 1: 1}), (("Right", "Left"), {0: 1, 1: 0}), (("right", "z", "left"), {0: 1, 2: 0})],
)
def test_fine_tuning_keeps_each_keypoint_by_its_name(names, sources):
    source, architecture, pixels, labels = learnt.with_region_head("quick", "pose")
    classes = ClassMap(CLASSES.names, CLASSES.ids, Skeleton(names))
    target = build_detector(architecture.for_task("pose", classes), 2, False).eval()
    transfer_weights(source, CLASSES, target, classes)
    boxes = torch.from_numpy(labels[0].boxes)[None]
    with torch.no_grad():
        old, new = (
            own.region_head.predict(own(source.normalise(pixels[:1])), slice(1), None, boxes)
            for own in (source, target)
        )
    torch.testing.assert_close(new[:, :, list(sources)], old[:, :, list(sources.values())])
