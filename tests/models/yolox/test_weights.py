"""The oracle, which also makes the checkpoints, is `pixeltable-yolox`: a maintained fork of the official code."""

import argparse
import json

import numpy as np
import pytest
import torch
from torchvision.ops import box_convert
from yolox.config import YoloxConfig
from yolox.data.data_augment import ValTransform
from yolox.data.datasets import COCO_CLASSES as OFFICIAL_NAMES
from yolox.utils import postprocess

from foveal.core.card import Origin
from foveal.core.errors import InputError
from foveal.core.preprocessing import IMAGENET_MEAN
from foveal.models.catalogue import build_detector
from foveal.models.coco_classes import COCO_CLASSES
from foveal.models.yolox.weights import import_yolox
from tests.models.dense.scenes import random_targets

BIAS, LAYER = "head.cls_preds.0.bias", "backbone.C3_p4.m.0.conv1.conv.weight"


def randomised(size, class_count, images=None):
    """The official network with every tensor drawn at random, around values at which its input still matters."""
    torch.manual_seed(0)
    config = type(YoloxConfig.get_named_config(f"yolox_{size}"))()
    config.num_classes = class_count
    network = config.get_model().requires_grad_(False)
    norms = [module for module in network.modules() if isinstance(module, torch.nn.BatchNorm2d)]
    for name, parameter in network.named_parameters():
        if parameter.ndim == 1:
            parameter.uniform_(0.3, 0.7) if name.endswith("weight") else parameter.uniform_(-1, 1)
    network.eval()
    for norm in norms:
        norm.train().momentum = 1.0
    network(torch.rand(2, 3, 96, 96) * 255 if images is None else images)
    for norm in norms:
        norm.running_mean += 0.1 * norm.running_var.sqrt() * torch.randn(norm.num_features)
        norm.running_var *= torch.empty(norm.num_features).uniform_(0.9, 1.4)
    return network.eval()


def saved(content, folder, **options):
    torch.save(content, folder / "model.pth", **options)
    return folder / "model.pth"


@pytest.fixture(scope="module")
def nano():
    return randomised("nano", 80).state_dict()


@pytest.mark.parametrize(("size", "class_count"), [("nano", 80), ("tiny", 1), ("s", 3), ("m", 80), ("l", 2), ("x", 20)])
@torch.no_grad()
def test_an_imported_model_gives_the_official_outputs(size, class_count, tmp_path):
    official = randomised(size, class_count)
    path = saved({"model": official.state_dict(), "start_epoch": 300}, tmp_path)
    detector, card = import_yolox(path)
    path.unlink()
    assert (card.architecture.name, len(card.classes)) == (f"yolox-{size}", class_count)
    assert card.origin.licence == ("Apache-2.0" if class_count == 80 else None)
    images = torch.rand(2, 3, 64, 96) * 255
    outputs, expected = detector(images), official(images)
    assert (expected[0] - expected[1])[:, 4:].abs().mean() > 1e-3
    torch.testing.assert_close(box_convert(outputs.boxes(), "xyxy", "cxcywh"), expected[..., :4], rtol=1e-4, atol=1e-3)
    torch.testing.assert_close(outputs.objectness.sigmoid(), expected[..., 4])
    torch.testing.assert_close(outputs.logits.sigmoid(), expected[..., 5:])


@torch.no_grad()
def test_an_image_gives_the_official_objects(tmp_path):
    image = np.random.default_rng(0).integers(256, size=(491, 500, 3), dtype=np.uint8)
    expected_input = torch.from_numpy(ValTransform()(image[..., ::-1].copy(), None, (416, 416))[0])[None]
    official = randomised("nano", 2, expected_input)
    for layer in official.head.reg_preds:
        layer.bias[2:] = 2  # boxes large enough to suppress each other
    detector, card = import_yolox(saved(official.state_dict(), tmp_path))
    images = detector.normalise(torch.from_numpy(card.preparation.prepare(image))[None])
    assert torch.equal(images, expected_input)

    detector.limit, outputs = None, detector(images)
    best = outputs.scores().amax(dim=2).flatten().sort().values
    threshold = best[-2000:-1998].mean().item()
    (found,), (expected,) = (
        detector.decode(outputs, threshold),
        postprocess(official(expected_input), 2, threshold, 0.65),
    )
    assert 50 < len(found) == len(expected) < 1500
    np.testing.assert_allclose(found.scores, expected[:, 4] * expected[:, 5], atol=1e-5)
    # Scores too close to order alike may swap places, so each box is looked for among all.
    gaps = np.abs(np.c_[found.boxes, found.classes][:, None] - expected[:, [0, 1, 2, 3, 6]].numpy()).max(axis=2)
    assert gaps.min(axis=0).max() < 0.01


@pytest.mark.filterwarnings("ignore:`torch.cuda.amp.autocast:FutureWarning")
@torch.no_grad()
def test_losses_are_the_official_ones(tmp_path):
    official = randomised("nano", 5)
    for layer in official.head.reg_preds:
        layer.bias[2:] = 1
    detector, _ = import_yolox(saved(official.state_dict(), tmp_path))
    images, targets = torch.rand(3, 3, 128, 96) * 255, random_targets(0, (12, 0, 4), 128, 96, 5)
    labels = torch.cat([targets.classes[..., None], box_convert(targets.boxes, "xyxy", "cxcywh")], dim=2)
    official.head.use_l1 = True
    expected = official.train()(images, labels)
    losses = detector.losses(detector.train()(images), targets)
    names = {"class": "cls_loss", "box": "iou_loss", "objectness": "conf_loss", "l1": "l1_loss"}
    assert {name: (loss.total / loss.count).item() for name, loss in losses.items()} == pytest.approx(
        {name: expected[theirs].item() for name, theirs in names.items()}, rel=1e-4
    )


def test_the_card_describes_the_model(nano, tmp_path):
    detector, card = import_yolox(saved({"model": nano}, tmp_path))
    assert card.classes.names == OFFICIAL_NAMES
    assert card.origin == detector.origin == Origin("YOLOX checkpoint model.pth", "Apache-2.0")
    assert build_detector(card.architecture, 80).state_dict().keys() == detector.state_dict().keys()


def test_the_class_ids_are_cocos(sample_data):
    categories = json.loads((sample_data / "coco-mini/annotations/instances_val2017.json").read_text())["categories"]
    assert dict(zip(COCO_CLASSES.ids, COCO_CLASSES.names, strict=True)) == {c["id"]: c["name"] for c in categories}


@pytest.mark.parametrize(
    ("wrap", "options"),
    [
        (lambda state: {"model": state, "best_ap": np.float64(0.4), "curr_ap": None, "optimizer": {"state": {}}}, {}),
        (lambda state: {"model": state}, {"_use_new_zipfile_serialization": False}),
        (lambda state: {f"module.{name}": tensor for name, tensor in state.items()}, {}),
        (lambda state: {name: tensor.half() for name, tensor in state.items() if "num_batches" not in name}, {}),
    ],
    ids=["from training", "before zip files", "from several GPUs", "half precision"],
)
def test_the_forms_that_checkpoints_take(wrap, options, nano, tmp_path):
    detector, _ = import_yolox(saved(wrap(nano), tmp_path, **options))
    torch.testing.assert_close(detector.class_layers[0].bias, nano[BIAS], atol=1e-3, rtol=0)


def without(state, prefix):
    return {name: tensor for name, tensor in state.items() if not name.startswith(prefix)}


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda state: without(state, LAYER), rf"1 tensor missing \({LAYER}\)"),
        (lambda state: without(state, "head"), f"not a whole YOLOX checkpoint: it lacks {BIAS}"),
        (lambda state: state | {"head.extra": torch.ones(1)}, r"1 tensor unexpected \(head.extra\)"),
        (lambda state: state | {LAYER: torch.ones(3)}, rf"{LAYER} is \(3,\) instead of \(64, 64, 1, 1\)"),
        (lambda state: state | {LAYER: state[LAYER] * torch.nan}, rf"not finite in 1 tensor \({LAYER}\)"),
        (lambda state: state | {"backbone.backbone.stem.conv.conv.weight": torch.ones(8)}, "none of YOLOX nano, tiny"),
        (lambda state: {"fc.weight": torch.ones(2)}, "not a whole YOLOX checkpoint.* holds fc.weight"),
        (lambda state: [1, 2], "holds no named tensors"),
        (lambda state: {"model": argparse.Namespace()}, r"holds a Python object \(argparse.Namespace\)"),
    ],
)
def test_a_wrong_or_partial_file_is_refused(spoil, message, nano, tmp_path):
    with pytest.raises(InputError, match=rf"model\.pth: .*{message}"):
        import_yolox(saved(spoil(nano), tmp_path))


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: b"",
        lambda content: b"<html>Not found</html>",
        lambda content: content[: len(content) // 2],
        lambda content: content[:2_000_000] + bytes(2000) + content[2_002_000:],
    ],
    ids=["empty", "a web page", "cut short", "overwritten"],
)
def test_a_damaged_file_is_refused(damage, nano, tmp_path):
    path = saved(nano, tmp_path)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match=r"model\.pth: is damaged"):
        import_yolox(path)


def test_a_missing_file_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"absent\.pth: cannot be read"):
        import_yolox(tmp_path / "absent.pth")


@pytest.mark.parametrize("legacy", [True, False])
@pytest.mark.parametrize("contrast", [20, 255])
@torch.no_grad()
def test_weights_get_the_input_that_they_were_trained_on(legacy, contrast, tmp_path):
    blocks = np.random.default_rng(0).integers(contrast, size=(26, 26, 3), dtype=np.uint8)
    image = blocks.repeat(16, axis=0).repeat(16, axis=1)[:300]
    expected = torch.from_numpy(ValTransform(legacy=legacy)(image[..., ::-1].copy(), None, (416, 416))[0]).float()[None]
    detector, card = import_yolox(saved(randomised("nano", 1, expected).state_dict(), tmp_path))
    assert (card.preparation.mean == IMAGENET_MEAN) == legacy
    images = detector.normalise(torch.from_numpy(card.preparation.prepare(image))[None])
    torch.testing.assert_close(images, expected, atol=1e-4, rtol=0)
