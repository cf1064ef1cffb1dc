import numpy as np
import pytest
import torch

import foveal
from foveal.cli.main import main
from foveal.core.card import Architecture, ModelCard
from foveal.core.classes import ClassMap
from foveal.core.preprocessing import Preparation
from foveal.labels.reading import read_dataset
from foveal.models.catalogue import build_detector
from foveal.models.storage import write_model
from tests.label_sets import IMAGE, make


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    torch.manual_seed(0)
    path, architecture = tmp_path_factory.mktemp("model") / "model.safetensors", Architecture("yolox-nano")
    classes, preparation = ClassMap(("dog", "cat"), (3, 7)), Preparation(size=(64, 64))
    card = ModelCard(architecture=architecture, classes=classes, preparation=preparation, threshold=1e-6)
    write_model(path, build_detector(architecture, 2).state_dict(), card)
    return str(path)


@pytest.mark.parametrize("format", ["coco", "labelme"])
def test_pre_labels_read_back_as_what_was_predicted(tmp_path, model, format):
    photos = make(tmp_path / "photos", {"a.jpg": IMAGE})
    assert main(["predict", model, str(photos), "--to", format, "--out", str(tmp_path / "out")]) == 0
    (found,), written = foveal.predict(model, photos), read_dataset(tmp_path / "out").splits["all"].objects(0)
    found = found[(found.boxes[:, 2:] - found.boxes[:, :2]).min(axis=1) > 0.01]
    assert len(found) and written.names.tolist() == found.names.tolist()
    np.testing.assert_allclose(written.boxes, found.boxes, atol=0.002)
    np.testing.assert_allclose(written.scores, found.scores, atol=1e-5)


def test_a_format_needs_a_folder(tmp_path, model, capsys):
    assert main(["predict", model, str(make(tmp_path, {"a.jpg": IMAGE})), "--to", "coco"]) == 2
    assert "--out" in capsys.readouterr().err
