"""The graph selects what PyTorch selects, whatever the candidates."""

import numpy as np
import pytest
import torch
from torch import nn

import foveal
from foveal.deploy.graph import trace
from foveal.inference.exports.description import OUTPUTS, feed
from foveal.inference.exports.runtimes import GRAPH_RUNTIMES

POINTS, CLASSES = 1200, 3


class Spelt(foveal.Detector):
    """Each row of the image spells a candidate: a corner, two sides that may be negative, and its scores."""

    def __init__(self, max_iou, max_objects):
        super().__init__(CLASSES, foveal.Preparation(size=(POINTS, 7), std=(1, 1, 1)))
        self.backbone, self.max_iou, self.max_objects = nn.Identity(), max_iou, max_objects

    def outputs(self, features, size, targets=None):
        return (features[:, 0] + features[:, 1] / 256 + features[:, 2] / 65536) / 256

    def example_input(self):
        return torch.zeros(1, 3, POINTS, 7)

    def losses(self, outputs, targets):
        raise NotImplementedError

    def candidates(self, outputs):
        corners = 30 * outputs[..., :2]
        return torch.cat([corners, corners + 60 * outputs[..., 2:4] - 5], dim=2), outputs[..., 4:]


def spelt_candidates():
    pixels = np.random.default_rng(0).integers(256, size=(3, POINTS, 7, 3), dtype=np.uint8)
    pixels[1, :, 4:, 0] //= 2
    untied = np.divmod(16 * np.arange(POINTS * CLASSES), 256)
    pixels[..., 4:, 1:] = np.stack(untied, 1).reshape(POINTS, -1, 2)
    pixels[..., 2:4, 0] = np.where(pixels[..., 2:4, 0] < 30, 0, pixels[..., 2:4, 0])
    return pixels


@pytest.mark.parametrize(("max_iou", "max_objects"), [(None, 50), (None, None), (0.05, 50), (0.8, None)])
def test_both_runtimes_select_as_pytorch_does(max_iou, max_objects, tmp_path):
    detector = Spelt(max_iou, max_objects).eval()
    graph = trace(detector).SerializeToString()
    pixels = spelt_candidates()
    outputs = detector(detector.normalise(torch.from_numpy(pixels)))
    for runtime in GRAPH_RUNTIMES:
        runtime.write(graph, "", path := tmp_path / f"model{runtime.suffix}")
        for least in (-20, 0, 0.6, 0.995, 1):
            counts, boxes, classes, scores = map(runtime(path, "cpu")(feed(pixels, least)).get, OUTPUTS)
            detector.limit = -least if least < 0 else None
            expected = detector.decode(outputs, max(least, 0))
            assert least or len(expected[0]) == max_objects or len(expected[0]) > 2000
            assert counts.tolist() == [len(objects) for objects in expected]
            assert boxes.shape[1] == max(1, *counts)
            for image, objects in enumerate(expected):
                np.testing.assert_allclose(boxes[image, : len(objects)], objects.boxes, atol=1e-4)
                np.testing.assert_allclose(scores[image, : len(objects)], objects.scores, atol=1e-6)
                assert classes[image, : len(objects)].tolist() == objects.classes.tolist()
                assert not scores[image, len(objects) :].any()
