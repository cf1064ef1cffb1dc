"""Images that hold hundreds of objects."""

from collections import namedtuple

import msgspec
import numpy as np
import onnx
import pytest
import torch
from PIL import Image
from torch import nn

import foveal
from foveal.core.card import Architecture, ModelCard
from foveal.core.classes import ClassMap
from foveal.deploy.graph import trace
from foveal.inference.evaluation import scoring_limit
from foveal.inference.exports.description import Description
from foveal.inference.exports.runner import Exported
from foveal.inference.exports.runtimes import GRAPH_RUNTIMES
from foveal.inference.predictor import Predictor
from foveal.labels.reading import read_dataset
from foveal.labels.splitting.roles import scoring_split
from tests.clips import write_clip

Outputs = namedtuple("Outputs", "scores size")
SIDE, CELL = 256, 4
COUNT = (SIDE // CELL) ** 2


class Cells(foveal.Detector):
    """Each cell is an object, whose confidence is its brightness."""

    def __init__(self, max_iou=0.5, max_objects=None, masks=False):
        super().__init__(1, foveal.Preparation(size=(SIDE, SIDE)))
        self.backbone, self.max_iou, self.max_objects = nn.Identity(), max_iou, max_objects
        self.mask_head = nn.Conv2d(1, 1, 1) if masks else None
        corners = torch.cartesian_prod(*[torch.arange(0.0, SIDE, CELL)] * 2).flip(1)
        self.boxes = nn.Parameter(torch.cat([corners, corners + CELL], dim=1), requires_grad=False)

    def outputs(self, features, size, targets=None):
        return Outputs(features[:, 0, ::CELL, ::CELL].flatten(1)[..., None], size)

    def example_input(self):
        return torch.zeros(1, 3, SIDE, SIDE)

    def losses(self, outputs, targets):
        raise NotImplementedError

    def candidates(self, outputs):
        return self.boxes.expand(outputs.scores.shape[0], -1, -1), outputs.scores

    def mask_logits(self, outputs, images, sources, boxes):
        return 1 + boxes.unflatten(2, (2, 2))


def model_of(runner):
    card = ModelCard(
        architecture=Architecture("custom"), classes=ClassMap.numbered("a"), preparation=runner.preparation
    )
    return foveal.Model(runner, card)


def loaded(**options):
    return model_of(Predictor(Cells(**options).eval(), torch.device("cpu")))


def lit(count, level=200):
    cells = np.where(np.arange(COUNT) < count, level, 0).reshape(-1, SIDE // CELL).astype(np.uint8)
    return np.dstack([cells.repeat(CELL, 0).repeat(CELL, 1)] * 3)


@pytest.mark.parametrize("options", [{}, {"max_iou": None}, {"masks": True}])
def test_every_object_above_the_threshold_is_given(options, caplog):
    found = loaded(**options).predict(lit(3500, level=5), score=0.01)
    assert (len(found), found.limit_reached, caplog.text) == (3500, False, "")
    assert found.masks is None or all(mask.counts for mask in found.masks)


def test_a_limit_that_is_set_is_kept_or_refused():
    model = loaded()
    for most, count in ((1000, 500), (20, 20), (None, 500)):
        model.max_objects = most
        assert len(foveal.load(model, tile=0).predict(lit(500))) == count
    for most, said in ((0, "cannot be 0"), (2.5, r"cannot be 2\.5"), (301, "cannot report more than 300")):
        with pytest.raises(foveal.InputError, match=said):
            loaded(max_iou=None, max_objects=300).max_objects = most


def test_reaching_a_models_own_limit_is_said_and_recorded(tmp_path, caplog):
    model = loaded(max_iou=None, max_objects=300)
    found = model.predict([lit(299), lit(400)], score=0.5)
    assert [msgspec.json.decode(one.to_json())["limit_reached"] for one in found] == [False, True]
    assert caplog.text.count("at most 300 objects") == 1
    large = np.tile(lit(400), (2, 2, 1))
    assert [foveal.load(model, tile=SIDE).predict(one).limit_reached for one in (large, large // 5)] == [True, False]
    clip = write_clip(tmp_path / "a.mp4", [lit(1024)] * 2)
    assert foveal.track(model, clip, out=tmp_path / "out", video=False).sequences[0].limit_reached


def test_exports_give_every_object_and_score_as_their_source(tmp_path):
    source = loaded(masks=True)
    graph = trace(Cells(masks=True).eval())
    text = Description(card=source.card, max_objects=None, mask_span="box").to_text()
    onnx.helper.set_model_props(graph, {"foveal": text})
    for runtime in GRAPH_RUNTIMES:
        runtime.write(graph.SerializeToString(), text, path := tmp_path / f"model{runtime.suffix}")
        runner = Exported(runtime, path, "cpu")
        assert len(model_of(runner).predict(lit(3500, level=5), score=0.01)) == 3500
        batch = np.stack([lit(40), lit(250), lit(3500), lit(3500, level=5)])
        for one in (runner, source.runner):
            assert list(map(len, one.run(batch, 0.001, 300))) == [40, 250, 300, 100]


@pytest.mark.parametrize(("count", "limit", "kept"), [(100, 100, 300), (650, 700, 2100)])
def test_scoring_follows_the_fullest_image(count, limit, kept, tmp_path):
    for folder in ("images", "labels"):
        (tmp_path / folder).mkdir()
    Image.fromarray(lit(count)).save(tmp_path / "images" / "a.png")
    centres = (Cells().boxes[:count, :2].numpy() + CELL / 2) / SIDE
    (tmp_path / "labels" / "a.txt").write_text("".join(f"0 {x} {y} {CELL / SIDE} {CELL / SIDE}\n" for x, y in centres))
    metrics = foveal.evaluate(loaded(), tmp_path, class_agnostic=True)
    assert (metrics["bbox"]["AP"], metrics["bbox"]["max_detections"]) == (1, limit)
    assert metrics["operating_point"]["recall"] == 1
    bounded = foveal.evaluate(loaded(max_iou=None, max_objects=300), tmp_path, class_agnostic=True)
    assert bounded.get("limit_reached", False) == (count > 300)
    assert scoring_limit(scoring_split(read_dataset(tmp_path), None, "")[1], None) == kept


def test_the_labels_of_nuclei_score_one_against_themselves(sample_data):
    metrics = foveal.score(sample_data / "nuclei" / "annotations" / "val.json", sample_data / "nuclei")
    assert [metrics[kind][key] for kind in ("bbox", "segm") for key in ("AP", "AR")] == pytest.approx([1] * 4)
