import copy

import numpy as np
import pytest
import torch
from msgspec.structs import replace
from torch import nn

import foveal
from foveal.core.classes import ClassMap
from foveal.core.errors import InputError
from foveal.core.instances import Instances
from foveal.models.catalogue import build_detector, family_of
from foveal.models.detector import Targets
from foveal.models.folding import folded
from foveal.models.hub.criterion import set_losses
from foveal.models.hub.detector import HubOutputs
from foveal.models.hub.loading import import_pretrained
from foveal.models.queries.matching import Matcher, Objects
from foveal.models.weights import transfer_weights
from foveal.training.config import read_config
from tests.models.dfine.scenes import ap50, fit, scenes
from tests.models.hub.tiny import save_tiny


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    save_tiny("detr", folder := tmp_path_factory.mktemp("detr"))
    return folder


def rebuilt(folder, names=("red", "green"), **options):
    trained, card = import_pretrained(str(folder))
    detector = build_detector(replace(card.architecture, options=card.architecture.options | options), len(names))
    transfer_weights(trained, card.classes, detector, ClassMap.numbered(list(names)))
    return detector.eval()


def objects_at(*boxes):
    return Objects.of(Targets.pad([Instances(np.array(boxes), np.zeros(len(boxes), int))]), (100, 100))


def test_every_object_gets_a_query_before_any_gets_another():
    boxes = torch.tensor([[x, 0.5, 0.2, 0.2] for x in (0.2, 0.21, 0.22, 0.23, 0.24)])[None, None]
    objects, scores = objects_at([10, 40, 30, 60], [70, 40, 90, 60]), torch.full((1, 1, 5, 1), 0.5)
    assert Matcher(rounds=2).match(scores, boxes, objects).tolist() == [[[0, 0, -1, 1, 1]]]
    assert sorted(np.bincount(Matcher(rounds=9).match(scores, boxes, objects).ravel())) == [2, 3]


def test_scores_are_best_at_the_iou_of_their_boxes():
    boxes = torch.tensor([[0.5, 0.5, 0.4, 0.36], [0.5, 0.5, 0.4, 0.2], [0.1, 0.1, 0.1, 0.1]])[None, None]
    chances = torch.tensor([0.9, 0.5, 0.3])
    logits = torch.stack([chances, 1 - chances], dim=1).log()[None, None].requires_grad_()
    set_losses(logits, boxes, objects_at([30, 30, 70, 70]), "softmax", matches=2)["class"].total.backward()
    assert logits.grad[0, 0, :, 0].tolist() == pytest.approx([0, 0, 4 * 0.1 * 0.3], abs=1e-5)


@pytest.mark.parametrize(("options", "kept"), [({}, 2), ({"matches": 4}, 1)])
def test_only_a_model_with_several_queries_to_an_object_has_nms(folder, options, kept):
    logits, boxes = torch.tensor([3.0, 0, 0]).expand(1, 1, 2, 3), torch.full((1, 1, 2, 4), 0.5)
    assert len(rebuilt(folder, **options).decode(HubOutputs(logits, boxes, (64, 64)), 0.5)[0]) == kept


@torch.no_grad()
def test_each_layers_prediction_is_that_of_a_decoder_which_ends_there(folder):
    detector, (pixels, labels) = rebuilt(folder, matches=4), scenes(2)
    images, shorter = detector.normalise(pixels), copy.deepcopy(detector)
    del shorter.network.model.decoder.layers[1]
    logits, boxes, _ = detector(images, Targets.pad(labels))
    expected = shorter(images), detector(images)
    torch.testing.assert_close(logits, torch.cat([outputs.logits for outputs in expected]))
    torch.testing.assert_close(boxes, torch.cat([outputs.boxes for outputs in expected]))


@torch.no_grad()
def test_a_new_class_starts_as_likely_as_any_object_and_a_known_one_as_it_was(folder):
    before, after = rebuilt(folder), rebuilt(folder, ("class_a", "green"))
    old, new = (detector(before.example_input()).logits for detector in (before, after))
    torch.testing.assert_close(new[..., 1:], old[..., 1:])
    torch.testing.assert_close(new[..., 0].mean(), old[..., :2].logsumexp(dim=-1).mean())


def test_its_frozen_norms_are_folded(folder):
    detector = rebuilt(folder)
    networks = detector, folded(detector, detector.example_input())
    has_norms = [any("BatchNorm" in type(module).__name__ for module in network.modules()) for network in networks]
    assert has_norms == [True, False]


def test_a_gpu_keeps_the_familys_recipe(folder):
    tuning = family_of("hub").fine_tuning(import_pretrained(str(folder))[1].architecture, False)
    assert (tuning.options, tuning.rules) == ({"matches": 4}, None)


@pytest.mark.slow
def test_a_run_on_a_cpu_caches_the_backbone_and_its_model_exports(folder, tiny_scenes, tmp_path):
    run = tmp_path / "run"
    foveal.train(tiny_scenes, out=run, model=str(folder), epochs=3, workers=0, device="cpu")
    config = read_config(run / "config.yaml")
    assert (config.recipe.name, config.architecture.options["matches"]) == ("detr-cached", 4)
    assert config.recipe.stages[0].views == 1
    foveal.export(run, to="onnx", out=tmp_path / "detr.onnx")
    image = scenes(1)[0][0].numpy()
    ours, exported = (foveal.load(model).predict(image, score=0.01) for model in (run, tmp_path / "detr.onnx"))
    assert len(ours) > 0
    np.testing.assert_allclose(exported.scores, ours.scores, atol=1e-4)


def test_a_model_with_no_fixed_input_is_not_exported(folder, tmp_path):
    with pytest.raises(InputError, match="takes each image in its own shape"):
        foveal.export(folder, to="onnx", out=tmp_path / "detr.onnx")


def test_it_learns_a_few_scenes(tmp_path):
    save_tiny("detr", tmp_path, randomise=False)
    detector, seen = rebuilt(tmp_path, matches=4), scenes(4)
    # transformers' first weights are so small that the queries are long all alike.
    for layer in detector.network.modules():
        if isinstance(layer, nn.Linear | nn.Embedding | nn.Conv2d):
            layer.reset_parameters()
        if isinstance(layer, nn.Linear):
            nn.init.xavier_uniform_(layer.weight)
    assert ap50(detector, *seen) < 0.3
    fit(detector, [seen] * 150, rate=2e-3)
    assert ap50(detector, *seen) > 0.8
