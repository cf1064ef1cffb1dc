import json

import numpy as np
import pytest
import yaml

import foveal
from foveal.cli.main import main
from foveal.core.thresholds import Thresholds
from foveal.labels.reading import read_dataset
from foveal.metrics.matching import match
from foveal.models.storage import read_model, write_model
from foveal.training.recall import parse_recalls
from tests.engine.runs import After, Killed, die
from tests.reports import text_of
from tests.tiny import Tiny, resume_tiny, train_tiny


@pytest.fixture(scope="module")
def uneven(trained, tmp_path_factory):
    """The trained model, with thresholds far apart."""
    tensors, card = read_model(trained.model)
    file = tmp_path_factory.mktemp("uneven") / "model.safetensors"
    write_model(file, tensors, card.with_thresholds(Thresholds(0.3, (0.06, 0.99, 0.3))))
    return file


@pytest.mark.parametrize("tile", [0, 64])
def test_each_class_is_reported_from_its_own_threshold_unless_one_is_given(uneven, scenes, tile):
    model, files = foveal.load(uneven, tile=tile), sorted((scenes / "images/val").iterdir())
    own, every = (foveal.Instances.concatenate(model.predict(files, score=score)) for score in (None, 0.06))
    assert set(every.classes) == {0, 1, 2} and set(own.classes) == {0, 2}
    assert own.scores.tolist() == every.scores[every.scores >= np.array([0.06, 0.99, 0.3])[every.classes]].tolist()
    assert own.scores.min() < 0.3


def test_the_figures_shown_are_those_of_what_predict_gives(uneven, scenes, tmp_path):
    val, point = read_dataset(scenes).splits["val"], foveal.evaluate(uneven, scenes, report=tmp_path / "r.html")
    point = point["operating_point"]
    matching = match(val.labels(), foveal.load(uneven).predict([val.path(index) for index in range(len(val))]))
    assert point["precision"] == pytest.approx(matching.right.mean())
    assert point["recall"] == pytest.approx(matching.right.sum() / len(matching.true))
    assert list(point["thresholds"].values()) == [0.06, 0.99, 0.3]
    page = text_of(tmp_path / "r.html")
    assert "each class's own threshold, from 0.06 to 0.99" in page and " 0.990 " in page


def test_an_export_keeps_the_thresholds(uneven, scenes, tmp_path):
    foveal.export(uneven, to="onnx", out=tmp_path / "model.onnx")
    source, export = (foveal.predict(model, scenes / "images/val") for model in (uneven, tmp_path / "model.onnx"))
    assert [objects.classes.tolist() for objects in export] == [objects.classes.tolist() for objects in source]


def test_a_tracker_trusts_each_class_from_its_own_threshold(uneven):
    objects = foveal.Instances([[0, 0, 9, 9], [20, 0, 29, 9], [40, 0, 49, 9]], [0, 1, 2], [0.2, 0.9, 0.2])
    assert foveal.load_tracker(uneven).update(objects).classes.tolist() == [0]
    assert foveal.load_tracker(uneven, threshold=0.5).update(objects).classes.tolist() == [1]


def test_a_recall_survives_resuming_and_is_answered(tiny_scenes, tmp_path, capsys):
    met, unmet = read_dataset(tiny_scenes).class_map.names[:2]
    with pytest.raises(Killed):
        train_tiny(tiny_scenes, tmp_path, epochs=30, recall=[f"{met} = 10%", f"{unmet}=1"], hooks=[After(9, die)])
    assert yaml.safe_load((tmp_path / "config.yaml").read_text())["request"]["recall"] == {met: 0.1, unmet: 1}
    with pytest.raises(foveal.InputError, match="--recall was"):
        resume_tiny(tmp_path, recall={met: 0.5})
    point = resume_tiny(tmp_path).metrics["operating_point"]
    assert point["recall_targets"] == {met: {"target": 0.1, "met": True}, unmet: {"target": 1, "met": False}}
    said = capsys.readouterr().err
    assert f"A recall of 0.1 for {met} is met" in said and f"warning: A recall of 1 for {unmet} cannot be met" in said
    assert f"The recall of {unmet} is" in text_of(tmp_path / "report.html")
    model = foveal.load(tmp_path, network=Tiny())
    assert json.dumps(foveal.evaluate(model, tiny_scenes)["operating_point"]) == json.dumps(point)


def test_recalls_are_read_as_people_type_them():
    typed = ["traffic light=90%", " a=b = .5 ", "é=1", "é=100 %"]
    assert parse_recalls(typed) == {"traffic light": 0.9, "a=b": 0.5, "é": 1}
    assert parse_recalls({0: np.float32(0.5), "cat": "99.9%"}) == {"0": 0.5, "cat": 0.999}


@pytest.mark.parametrize(
    ("words", "said"),
    [
        *(([f"--recall=ball={share}"], "has no share") for share in ("90", "0", "-1", "nan", "0,9", "", "101%")),
        (["--recall=0.9"], "has no class"),
        (["--recall=ball=0.9", "--recall=ball=0.8"], "both 0.9 and 0.8"),
        (["--recall=unicorn=0.9"], "no class of the data"),
        (["--recall=ball=0.9", "--val=none"], "needs validation images"),
    ],
)
def test_a_bad_recall_is_refused_before_training(tiny_scenes, tmp_path, capsys, words, said):
    assert main(["train", str(tiny_scenes), "--out", str(tmp_path / "run"), *words]) == 2
    assert said in capsys.readouterr().err and not (tmp_path / "run").exists()
