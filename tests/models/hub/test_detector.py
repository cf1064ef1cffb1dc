import copy

import msgspec
import numpy as np
import pytest
import torch
from safetensors.torch import load, save
from transformers.loss.loss_deformable_detr import DeformableDetrHungarianMatcher, DeformableDetrImageLoss
from transformers.loss.loss_for_object_detection import HungarianMatcher, ImageLoss

from foveal.core.card import ModelCard
from foveal.core.errors import InputError
from foveal.core.instances import Instances
from foveal.models.catalogue import build_detector, family_of, model_names
from foveal.models.detector import Targets
from foveal.models.hub.criterion import set_losses
from foveal.models.hub.loading import import_pretrained
from foveal.models.queries.matching import Objects
from foveal.models.weights import load_exactly
from tests.models.dfine.scenes import ap50, fit, losses_of, scenes, total
from tests.models.hub.tiny import MODELS, save_tiny


@pytest.fixture(scope="module", params=MODELS)
def tiny(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    return *save_tiny(request.param, folder), *import_pretrained(str(folder))


@torch.no_grad()
def test_outputs_are_those_of_transformers(tiny):
    model, processor, detector, card = tiny
    assert (card.classes.names, card.classes.ids, detector.max_objects) == (("red", "green"), (1, 3), 10)
    height, width = (64, 64) if card.preparation.fit == "stretch" else (150, 100)
    image = scenes(1, height=height, width=width)[0][0].numpy()
    theirs = model(**processor(image, return_tensors="pt"))
    images = detector.normalise(torch.from_numpy(card.preparation.prepare(image))[None])
    rows = [1, 3, *range(4, theirs.logits.shape[2])]
    for ours in detector(images), detector(images, Targets.pad([Instances.empty()])):
        torch.testing.assert_close(ours.logits[-1], theirs.logits[..., rows], atol=1e-4, rtol=0)
        torch.testing.assert_close(ours.boxes[-1], theirs.pred_boxes, atol=1e-4, rtol=0)


@torch.no_grad()
def test_it_reopens_from_its_card_and_tensors_alone(tiny):
    *_, detector, card = tiny
    card = msgspec.json.decode(msgspec.json.encode(card), type=ModelCard)
    reopened = build_detector(card.architecture, len(card.classes)).eval()
    load_exactly(reopened, load(save(detector.state_dict())), "model")
    images = reopened.example_input()
    torch.testing.assert_close(reopened(images)[:2], detector(images)[:2], atol=0, rtol=0)
    assert reopened.preparation == card.preparation


def test_class_tensors_are_all_that_depends_on_the_classes(tiny):
    *_, detector, card = tiny
    pairs = zip(detector.parameters(), build_detector(card.architecture, 7).parameters(), strict=True)
    assert {ours for ours, other in pairs if ours.shape != other.shape} == set(detector.class_tensors())


@pytest.mark.parametrize("empty", [False, True])
def test_a_training_step_under_autocast(tiny, empty):
    detector, (pixels, labels) = copy.deepcopy(tiny[2]).train(), scenes(2, width=96)
    targets = Targets.pad([Instances.empty()] * 2 if empty else labels)
    with torch.autocast("cpu", torch.bfloat16):
        outputs = detector(detector.normalise(pixels), targets)
    losses = detector.losses(outputs, targets)
    total(losses).backward()
    assert outputs.boxes.dtype == torch.float32
    assert losses.keys() == detector.loss_weights.keys()
    assert all(tensor.grad.isfinite().all() for tensor in detector.parameters())
    roles = detector.roles()
    learning = {roles[name].part for name, tensor in detector.named_parameters() if tensor.grad.any()}
    assert learning == {role.part for role in roles.values()} >= {"backbone", "head"}


def test_outputs_that_are_not_numbers_give_a_loss_that_is_not(tiny):
    detector = copy.deepcopy(tiny[2]).train()
    next(detector.backbone.parameters()).data.fill_(float("nan"))
    assert total(losses_of(detector, *scenes(2))).isnan()


@pytest.mark.parametrize("scoring", ["softmax", "focal"])
def test_losses_equal_those_of_transformers(scoring):
    torch.manual_seed(0)
    logits, boxes = torch.randn(2, 3, 6, 3 if scoring == "softmax" else 2), torch.rand(2, 3, 6, 4)
    objects = Objects.of(Targets.pad([*scenes(2)[1], Instances.empty()]), (64, 64))
    columns = zip(objects.classes.split(objects.counts), objects.boxes.split(objects.counts), strict=True)
    labels = [{"class_labels": classes, "boxes": boxes} for classes, boxes in columns]
    if scoring == "softmax":
        oracle, class_weight = ImageLoss(HungarianMatcher(1, 5, 2), 2, 0.1, ["labels", "boxes"]), 1
    else:
        matcher = DeformableDetrHungarianMatcher(2, 5, 2)
        oracle, class_weight = DeformableDetrImageLoss(matcher, 2, 0.25, ["labels", "boxes"]), 2
    losses = set_losses(logits, boxes, objects, scoring)
    for layer, suffix in enumerate(["_aux", ""]):
        theirs = oracle({"logits": logits[layer], "pred_boxes": boxes[layer]}, labels)
        ours = [losses[name + suffix].total / losses[name + suffix].count for name in ("class", "l1", "giou")]
        expected = [class_weight * theirs["loss_ce"], 5 * theirs["loss_bbox"], 2 * theirs["loss_giou"]]
        torch.testing.assert_close(ours, expected)


@torch.no_grad()
def test_a_softmax_gives_each_query_one_class_as_transformers_does(tmp_path):
    model, processor = save_tiny("detr", tmp_path)
    model.config.id2label = dict(enumerate("abcd"))
    model.save_pretrained(tmp_path)
    detector, images = import_pretrained(str(tmp_path))[0], torch.randn(1, 3, 64, 96)
    (theirs,) = processor.post_process_object_detection(model(images), 0, [(64, 96)])
    (ours,) = detector.decode(detector(images), 0)
    order = theirs["scores"].argsort(descending=True)
    assert ours.classes.tolist() == theirs["labels"][order].tolist()
    np.testing.assert_allclose(ours.scores, theirs["scores"][order], atol=1e-5)
    np.testing.assert_allclose(ours.boxes, theirs["boxes"][order], atol=1e-3)


def test_it_learns(tmp_path):
    save_tiny("rt_detr", tmp_path, randomise=False)
    detector, unseen = import_pretrained(str(tmp_path))[0], scenes(32, seed=1000)
    assert ap50(detector, *unseen) < 0.1
    fit(detector, [scenes(8, seed) for seed in range(400)], rate=1e-3)
    assert ap50(detector, *unseen) > 0.8


def test_an_input_too_small_for_the_queries_is_refused(tmp_path):
    model, _ = save_tiny("rt_detr", tmp_path)
    model.config.num_queries = 300
    model.save_pretrained(tmp_path)
    detector = import_pretrained(str(tmp_path))[0]
    assert detector(detector.example_input()).boxes.shape == (1, 1, 300, 4)
    with pytest.raises(InputError, match="fewer cells than this model's 300 queries"):
        detector(torch.rand(1, 3, 96, 96))


def test_hub_models_have_a_recipe_but_no_name_to_ask_for():
    assert family_of("hub").rules.recipe == "detr"
    assert not [name for name in model_names() if name.startswith("hub")]
