"""Heads that Foveal does not have, on a detector that it does not know."""

from collections import namedtuple

import numpy as np
import onnx
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import foveal
from foveal import Instances, Loss, Targets
from foveal.core.card import Architecture, ModelCard
from foveal.core.classes import ClassMap
from foveal.deploy.graph import trace
from foveal.geometry import BOXES, GEOMETRIES, MASKS
from foveal.inference.exports.description import KEY, Description
from foveal.inference.exports.runner import Exported
from foveal.inference.exports.runtimes import OnnxRuntime
from foveal.models.dense.assignment import assign, rows_at
from foveal.models.dense.grid import flatten_levels
from foveal.models.dense.soft_labels import soft_label_assigner
from foveal.models.heads.head import Head
from foveal.models.weights import transfer_weights
from tests.models.dfine.scenes import total
from tests.tiny import STRIDE, WIDTH, Tiny, train_tiny

SIZE = (64, 64)
CLASSES = ClassMap.numbered("abc")
Outputs = namedtuple("Outputs", "of_boxes of_head size")


class Points(type(BOXES)):
    """One (x, y) for each object, in the one column of `Instances` that takes any row of numbers."""

    field = "embeddings"


POINTS = Points()


class PointHead(Head):
    geometry, layers = POINTS, None

    def __init__(self, layers):
        self.layers = layers

    def targets(self, images, size, device):
        return nn.utils.rnn.pad_sequence([torch.from_numpy(own.embeddings) for own in images], True).to(device)

    def predict(self, outputs, images, sources, boxes):
        return outputs.of_head[images].gather(1, sources[..., None].expand(-1, -1, 2))


class WithPoints(Tiny):
    def __init__(self):
        super().__init__(dropout=0)
        self.point_layers = nn.Sequential(nn.Conv2d(WIDTH, 32, 3, padding=1), nn.SiLU(), nn.Conv2d(32, 2, 1))

    @property
    def heads(self):
        return (*super().heads, PointHead(self.point_layers))

    def outputs(self, features, size, targets=None):
        of_boxes = super().outputs(features, size)
        return Outputs(of_boxes, of_boxes[2].points + STRIDE * flatten_levels([self.point_layers(features[0])]), size)

    def losses(self, outputs, targets):
        assignment = assign(soft_label_assigner, *outputs.of_boxes, targets)
        errors = (outputs.of_head - rows_at(targets.of_heads[POINTS], assignment.objects)).abs()[assignment.positive]
        point = Loss(errors.sum() / STRIDE, assignment.positive.sum())
        return super().losses(outputs.of_boxes, targets) | {"point": point}

    def candidates(self, outputs):
        return super().candidates(outputs.of_boxes)


@pytest.fixture(scope="module")
def learnt():
    """Each square has a dot near one of its corners, 8 px from its centre, so the box does not tell where it is."""
    random, pixels, labels = np.random.default_rng(0), np.zeros((8, *SIZE, 3), np.uint8), []
    for image in pixels:
        (left, top), corner = random.integers(4, 40, 2), random.integers(2, size=2)
        x, y = np.array([left, top]) + 4 + 12 * corner
        image[top : top + 20, left : left + 20, 0] = image[y - 2 : y + 2, x - 2 : x + 2, 1] = 255
        labels.append(Instances([[left, top, left + 20, top + 20]], [0], embeddings=[[x, y]]))
    torch.manual_seed(0)
    detector = WithPoints()
    images, targets = detector.normalise(torch.from_numpy(pixels)), Targets.pad(labels, "cpu", detector.heads, SIZE)
    optimizer = torch.optim.Adam(detector.parameters(), 0.01)
    for _ in range(120):
        optimizer.zero_grad()
        total(detector.losses(detector(images, targets), targets)).backward()
        optimizer.step()
    with torch.no_grad():
        return detector.eval(), pixels, labels, detector.decode(detector(images), 0.1)


def test_a_new_head_learns_and_decodes(learnt):
    detector, _, labels, found = learnt
    assert detector.geometries == (BOXES, POINTS)
    errors = [objects.embeddings[0] - truth.embeddings[0] for objects, truth in zip(found, labels, strict=True)]
    assert np.linalg.norm(errors, axis=1).mean() < 2


def test_a_new_head_is_exported_once_its_geometry_is_listed(learnt, tmp_path, monkeypatch):
    detector, pixels, _, found = learnt
    monkeypatch.setattr("foveal.inference.exports.runner.GEOMETRIES", (*GEOMETRIES, POINTS))
    card = ModelCard(architecture=Architecture("custom"), classes=CLASSES, preparation=detector.preparation)
    graph = trace(detector)
    onnx.helper.set_model_props(graph, {KEY: Description.of(card, detector, "fp32").to_text()})
    onnx.save(graph, path := tmp_path / "model.onnx")
    for got, expected in zip(Exported(OnnxRuntime, path, "cpu").run(pixels, 0.1), found, strict=True):
        np.testing.assert_allclose(got.embeddings, expected.embeddings, atol=1e-3)


def test_a_new_head_stays_as_it_is_when_the_rest_starts_from_a_detector():
    source, target = Tiny(), WithPoints()
    source.reach.bias.detach().fill_(7)
    before = target.point_layers[0].weight.clone()
    transfer_weights(source, CLASSES, target, CLASSES)
    assert target.reach.bias.tolist() == [7] * 4
    assert torch.equal(target.point_layers[0].weight, before)


class Segmenter(Tiny):
    """As the manual says to write one. Every object gets the same mask, of the whole input."""

    mask_span = "input within box"

    def __init__(self):
        super().__init__()
        self.loss_weights |= {"mask": 1.0}
        self.mask_head = nn.Conv2d(WIDTH, 1, 1)
        nn.init.constant_(self.mask_head.bias, 9)

    def outputs(self, features, size, targets=None):
        return Outputs(super().outputs(features, size), self.mask_head(features[0]), size)

    def losses(self, outputs, targets):
        logits, truth = outputs.of_head[targets.masks.images, 0], targets.masks.on_grid(STRIDE)[:-1] / 255
        entropy = F.binary_cross_entropy_with_logits(logits, truth, reduction="none").mean(dim=(1, 2))
        return super().losses(outputs.of_boxes, targets) | {"mask": Loss(entropy.sum(), torch.tensor(len(truth)))}

    def candidates(self, outputs):
        return super().candidates(outputs.of_boxes)

    def mask_logits(self, outputs, images, sources, boxes):
        return outputs.of_head[images].expand(-1, sources.shape[1], -1, -1)


def test_a_segmenter_of_ones_own_trains_and_predicts(tiny_scenes, tmp_path):
    assert Segmenter().geometries == (BOXES, MASKS)
    train_tiny(tiny_scenes, tmp_path / "run", model=Segmenter(), epochs=2)
    found = foveal.load(tmp_path / "run", network=Segmenter()).predict(np.zeros((*SIZE, 3), np.uint8), score=0)
    assert len(found) > 0
    np.testing.assert_allclose([mask.box() for mask in found.masks], found.boxes, atol=0.51)
