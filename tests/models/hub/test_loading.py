import json
import shutil
import sys

import huggingface_hub.errors
import numpy as np
import pytest
import torch
import transformers as tf
from PIL import Image
from safetensors.torch import load_file, save_file

from foveal.core.card import Origin
from foveal.core.classes import ClassMap
from foveal.core.errors import InputError
from foveal.core.preprocessing import IMAGENET_MEAN, IMAGENET_STD, Preparation
from foveal.models.catalogue import build_detector
from foveal.models.coco_classes import COCO_CLASSES
from foveal.models.dfine.network import DFINE, DFine
from foveal.models.download import DownloadError
from foveal.models.hub import repository
from foveal.models.hub.loading import import_pretrained
from tests.models.dfine.oracle import random_oracle
from tests.models.hub.tiny import save_tiny


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("detr")
    save_tiny("detr", folder)
    return folder


@pytest.fixture
def folder(saved, tmp_path):
    return shutil.copytree(saved, tmp_path / "model")


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize("old_names", [True, False])
@torch.no_grad()
def test_a_saved_dfine_becomes_the_native_one_without_transformers(tmp_path, monkeypatch, old_names):
    oracle = random_oracle("n", tie_word_embeddings=True)
    oracle.save_pretrained(tmp_path, save_original_format=old_names)
    tf.RTDetrImageProcessorPil(size={"height": 320, "width": 480}).save_pretrained(tmp_path)
    assert any(".fc1." in name for name in load_file(tmp_path / "model.safetensors")) == old_names
    images = torch.rand(1, 3, 96, 64)
    theirs = oracle(images)
    monkeypatch.setitem(sys.modules, "transformers", None)
    detector, card = import_pretrained(str(tmp_path))
    assert isinstance(detector, DFine)
    assert detector.preparation == card.preparation == Preparation(size=(320, 480), fit="stretch")
    rebuilt = build_detector(card.architecture, len(card.classes)).eval()
    rebuilt.load_state_dict(detector.state_dict())
    torch.testing.assert_close(rebuilt(images).predictions.logits[-1], theirs.logits, atol=1e-4, rtol=0)


def test_a_published_checkpoint_gets_its_stated_origin_and_loses_its_placeholder(tmp_path, monkeypatch):
    oracle = random_oracle("n", num_labels=366)
    oracle.config.id2label[0] = "None"
    oracle.save_pretrained(tmp_path)
    monkeypatch.setattr(repository, "snapshot_download", lambda name, allow_patterns: tmp_path)
    detector, card = import_pretrained(DFINE.published["n"].source)
    assert detector.origin == card.origin == DFINE.published["n"]
    assert card.classes.ids == tuple(range(1, 366))
    assert torch.equal(detector.decoder.class_heads[1].weight, oracle.model.decoder.class_embed[1].weight[1:])


def test_cocos_classes_in_vocs_spelling_get_cocos_names_and_ids(tmp_path):
    voc = {3: "motorbike", 4: "aeroplane", 57: "sofa", 58: "pottedplant", 60: "diningtable", 62: "tvmonitor"}
    oracle = random_oracle("n", num_labels=80)
    oracle.config.id2label = dict(enumerate(COCO_CLASSES.names)) | voc
    oracle.save_pretrained(tmp_path)
    detector, card = import_pretrained(str(tmp_path))
    assert card.classes == COCO_CLASSES
    assert torch.equal(detector.decoder.class_heads[1].weight, oracle.model.decoder.class_embed[1].weight)
    assert ClassMap.numbered(voc.values()).indices_in(card.classes).tolist() == list(voc)
    assert ClassMap.numbered(["sofa", "couch"]).indices_in(card.classes).tolist() == [-1, 57]


def test_a_failed_download_is_told_apart(monkeypatch):
    def offline(name, allow_patterns):
        raise huggingface_hub.errors.LocalEntryNotFoundError("no connection")

    monkeypatch.setattr(repository, "snapshot_download", offline)
    with pytest.raises(DownloadError, match=r"hf:a/b cannot be downloaded \(HF_HUB_OFFLINE is set\)"):
        import_pretrained("hf:a/b")
    with pytest.raises(InputError, match="Write it as hf:OWNER/NAME"):
        import_pretrained("hf:https://a/b/c")


@pytest.mark.parametrize(
    ("card", "licence", "data"),
    [
        ("---\nlicense: mit\ndatasets:\n- coco\n- voc\n---\n# A model", "mit", "coco, voc"),
        ("---\nlicense: other\nlicense_name: research only\n---\n", "research only", None),
        ("# A model", None, None),
        ("---\nlicense: [\n---\n", None, None),
    ],
)
def test_the_origin_comes_from_the_model_card(folder, card, licence, data):
    (folder / "README.md").write_text(card)
    assert import_pretrained(str(folder))[1].origin == Origin(str(folder), licence, data)


@pytest.mark.parametrize(
    ("settings", "fit", "size"),
    [
        ({"size": 600, "max_size": 1000}, "within", (600, 1000)),
        ({"size": {"shortest_edge": 480, "longest_edge": None}}, "within", (480, 1333)),
        ({"size": {"max_height": 480, "max_width": 640}}, "letterbox", (480, 640)),
        ({"size": None}, "within", (800, 1333)),
    ],
)
def test_each_way_of_giving_a_size(folder, settings, fit, size):
    edit(folder / "preprocessor_config.json", **settings)
    expected = Preparation(size=size, fit=fit, mean=IMAGENET_MEAN, std=IMAGENET_STD)
    assert import_pretrained(str(folder))[1].preparation == expected


@pytest.mark.parametrize("shape", [(480, 640), (640, 427), (230, 352), (300, 900), (1500, 1500), (2000, 1100)])
def test_detrs_preparation_gives_the_pixels_of_transformers(shape):
    image = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)
    processor = tf.DetrImageProcessorPil(do_rescale=False, do_normalize=False)
    preparation = Preparation(size=(800, 1333), fit="within")
    prepared = preparation.prepare(image)
    np.testing.assert_array_equal(prepared, processor(Image.fromarray(image)).pixel_values[0].transpose(1, 2, 0))
    whole = np.array([[0, 0, *prepared.shape[1::-1]]], np.float32)
    np.testing.assert_allclose(
        preparation.restoring(*shape).hulls(whole / 2), [[0, 0, shape[1] / 2, shape[0] / 2]], 1e-6
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "bert"}, "config.json: a model of the kind 'bert' is not supported. Foveal reads"),
        ({"model_type": "deformable_detr", "two_stage": True}, "two-stage"),
        ({"decoder_layers": 3}, r"model.safetensors: does not fit config.json: \d+ tensors missing"),
        ({"id2label": {"0": "a"}}, r"2 tensors missing or of the wrong shape \(class_labels_classifier"),
        ({"id2label": {"0": "a", "5": "b"}}, "gaps in id2label"),
        ({"id2label": ["a"]}, "config.json: cannot be read"),
        ({"d_model": "wide"}, "transformers cannot load it"),
    ],
)
def test_a_wrong_config_is_refused(folder, changes, message):
    edit(folder / "config.json", **changes)
    with pytest.raises(InputError, match=message):
        import_pretrained(str(folder))


@pytest.mark.parametrize("name", ["config.json", "preprocessor_config.json", "model.safetensors"])
def test_a_truncated_file_is_refused(folder, name):
    (folder / name).write_bytes((folder / name).read_bytes()[:100])
    with pytest.raises(InputError, match=name):
        import_pretrained(str(folder))


@pytest.mark.parametrize("name", ["config.json", "model.safetensors"])
def test_a_missing_file_is_named(folder, name):
    (folder / name).unlink()
    with pytest.raises(InputError, match=f"has (no|neither) {name}"):
        import_pretrained(str(folder))


def test_weights_that_are_not_numbers_are_refused(folder):
    tensors = load_file(folder / "model.safetensors")
    save_file(tensors | {"class_labels_classifier.bias": torch.full((5,), torch.nan)}, folder / "model.safetensors")
    with pytest.raises(InputError, match=r"not numbers.*class_labels_classifier.bias"):
        import_pretrained(str(folder))


def test_code_that_a_config_names_is_not_run_or_remembered(folder):
    (folder / "custom.py").write_text("raise SystemExit('it ran')")
    custom = {"AutoConfig": "custom.Config", "AutoModelForObjectDetection": "custom.Model"}
    edit(folder / "config.json", auto_map=custom, attn_implementation="custom", _name_or_path="custom")
    assert "custom" not in str(import_pretrained(str(folder))[1].architecture)


def test_a_pickle_is_read_only_for_its_tensors(folder):
    tensors = load_file(folder / "model.safetensors")
    torch.save(tensors, folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    bias = import_pretrained(str(folder))[0].network.class_labels_classifier.bias
    assert torch.equal(bias, tensors["class_labels_classifier.bias"][[1, 3, 4]])
    torch.save(tensors | {"extra": folder}, folder / "pytorch_model.bin")
    with pytest.raises(InputError, match=r"pytorch_model\.bin: is damaged, or holds more than tensors"):
        import_pretrained(str(folder))


def test_without_transformers_the_extra_is_named(folder, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(InputError, match=r"pip install -e '\.\[hub\]'"):
        import_pretrained(str(folder))
