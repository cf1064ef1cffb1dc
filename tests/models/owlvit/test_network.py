import numpy as np
import pytest
import torch
from torchvision.ops import box_convert
from transformers import CLIPTokenizer

import foveal
from foveal import Instances, Targets
from foveal.models.catalogue import build_detector, name_architecture
from foveal.models.overlap import iou
from foveal.models.owlvit.network import OWLVIT, _assign
from foveal.models.owlvit.published import Checkpoint, as_words
from foveal.models.owlvit.refiner import BoxRefiner
from tests.models.owlvit import tiny

NAMES = ["cat", "Hard_Hat", "vélo", "a name with far more tokens than the encoder has places for"]


@pytest.fixture
def oracle(monkeypatch, tmp_path):
    return tiny.publish(monkeypatch, tmp_path)


def started(names):
    detector = build_detector(name_architecture("quick-owlvit"), len(names))
    OWLVIT.start(detector, names)
    return detector.eval()


@torch.no_grad()
def test_before_training_it_is_transformers_model_asked_for_the_class_names(oracle, tmp_path):
    prompts = [f"a photo of a {as_words(name)}" for name in NAMES]
    words = CLIPTokenizer.from_pretrained(tmp_path)(prompts, truncation=True, max_length=16).input_ids
    assert words == [Checkpoint("").token_ids(prompt) for prompt in prompts]
    ids, images = torch.tensor([own + [0] * (16 - len(own)) for own in words]), torch.randn(1, 3, 768, 768)
    expected, detector = oracle(ids, images, attention_mask=ids > 0), started(NAMES)
    boxes, scores = detector.candidates(detector(images))
    torch.testing.assert_close(scores, expected.logits.sigmoid(), atol=1e-4, rtol=0)
    torch.testing.assert_close(boxes, 768 * box_convert(expected.pred_boxes, "cxcywh", "xyxy"), atol=0.05, rtol=0)
    assert detector.origin.source == "google/owlvit-base-patch32"


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("OtherVehicle", "other vehicle"),
        ("no_helmet", "no helmet"),
        ("license-plate", "license plate"),
        ("RBC", "rbc"),
        *((name, "object") for name in ("0", "class_a", "Class 12", "B", "_")),
    ],
)
def test_a_class_name_is_read_as_words(name, words):
    assert as_words(name) == words


def test_an_object_takes_its_best_patch_and_up_to_two_more_that_fit():
    truth = Instances([[0, 0, 100, 100], [300, 300, 310, 310]], [0, 1])
    rights = [100, 90, 80, 70, 40]
    boxes = torch.tensor([[*([0, 0, right, 100] for right in rights), [290, 290, 330, 330], [250, 250, 350, 350]]])
    assignment = _assign(boxes.float().repeat(2, 1, 1), Targets.pad([truth, truth[:0]]))
    assert assignment.positive.int().tolist() == [[1, 1, 1, 0, 0, 1, 0], [0] * 7]
    assert assignment.objects[assignment.positive].tolist() == [0, 0, 0, 1]
    assert assignment.quality[0].tolist() == pytest.approx([1, 0.9, 0.8, 0, 0, 1 / 16, 0])


def test_the_refiner_learns_to_move_boxes_onto_edges():
    torch.manual_seed(0)
    random, refiner = np.random.default_rng(0), BoxRefiner(inputs=1, stride=1)

    def squares():
        corners = np.concatenate([random.integers(6, 14, (4, 2)), random.integers(28, 40, (4, 2))], axis=1)
        maps = torch.zeros(4, 1, 48, 48)
        for own, (left, top, right, bottom) in zip(maps, corners, strict=True):
            own[:, top:bottom, left:right] = 1
        return maps, Targets.pad([Instances([box], [0]) for box in corners])

    optimizer = torch.optim.Adam(refiner.parameters(), 1e-3)
    for _ in range(60):
        optimizer.zero_grad()
        refiner.loss(*squares()).total.backward()
        optimizer.step()
    maps, targets = squares()
    rough = targets.boxes + torch.tensor([2.0, -2, 2, 2])
    assert iou(refiner(maps, rough), targets.boxes).mean() > iou(rough, targets.boxes).mean() + 0.1


@pytest.mark.parametrize(
    ("options", "message"),
    [({"size": 800}, "no input over 768 px"), ({"backbone": "test_resnet"}, "has a backbone of its own")],
)
def test_what_it_cannot_take_is_refused(tiny_owlvit, tiny_scenes, tmp_path, options, message):
    with pytest.raises(foveal.InputError, match=message):
        foveal.train(tiny_scenes, out=tmp_path / "run", model="quick-owlvit", weights="none", epochs=1, **options)
