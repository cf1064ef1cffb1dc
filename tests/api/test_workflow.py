"""Train, score and predict, as a user does."""

import json
import shutil

import numpy as np
import pytest
import timm
import torch
import yaml
from PIL import Image
from safetensors import safe_open
from safetensors.torch import load_file

import foveal
from foveal.cli.main import main
from foveal.labels.scenes import write_scenes
from foveal.training.config import read_config
from tests.learnable import colour_coded_scene
from tests.metrics.oracle import pycocotools_scores


def command(capsys, *arguments):
    assert main([*map(str, arguments), "--json"]) == 0
    return capsys.readouterr().out


def test_the_quick_family_learns(trained):
    assert trained.metrics["bbox"]["AP50"] > 0.8


@pytest.fixture
def pretrained_backbone(trained, monkeypatch):
    """In place of a download, timm gives the backbone that `trained` has learnt. Returns its tensors."""
    tensors = {name: tensor for name, tensor in load_file(trained.model).items() if name.startswith("backbone.")}
    create_model = timm.create_model

    def create(name, pretrained=False, **options):
        network = create_model(name, **options)
        if pretrained:
            network.load_state_dict({key.removeprefix("backbone.network."): own for key, own in tensors.items()})
        return network

    monkeypatch.setattr(timm, "create_model", create)
    return tensors


def test_the_quick_family_learns_on_a_frozen_and_cached_backbone(pretrained_backbone, tmp_path):
    write_scenes(tmp_path / "data", {"train": 48, "val": 16}, 96, seed=1, generate=colour_coded_scene)
    options = {"backbone": "test_resnet", "task": "detect", "size": 96, "epochs": 15, "device": "cpu"}
    run = foveal.train(tmp_path / "data", out=tmp_path / "run", set={"precision": "fp32"}, **options)
    (stage,) = (stage for stage in read_config(run.path / "config.yaml").recipe.stages if stage.share != 0)
    assert (stage.name, stage.frozen, stage.views) == ("cached", ("backbone",), 3)
    weights = load_file(run.model)
    torch.testing.assert_close({name: weights[name] for name in pretrained_backbone}, pretrained_backbone)
    assert run.metrics["bbox"]["AP50"] > 0.7


def test_the_model_file_explains_itself(trained):
    with safe_open(trained.model, "pt") as file:
        card = json.loads(file.metadata()["foveal"])
    assert (card["format"], card["classes"]) == (1, {"names": ["ball", "box", "star"], "ids": [1, 2, 3]})
    assert (card["architecture"]["backbone"], card["preparation"]["size"]) == ("test_resnet", [96, 96])
    assert (card["scores"], card["threshold"]) == (trained.metrics, trained.metrics["operating_point"]["score"])


def test_train_eval_score_and_pycocotools_agree(trained, scenes, tmp_path, capsys):
    printed = command(capsys, "predict", trained.path, scenes / "images" / "val", "--score", 0.001)
    labels = json.loads((scenes / "annotations" / "val.json").read_text())
    ids = {image["file_name"]: image["id"] for image in labels["images"]}
    results = [
        {"image_id": ids[image["file"][-12:]], "category_id": found["class_id"], "score": found["score"]}
        | {"bbox": [*found["box"][:2], *np.subtract(found["box"][2:], found["box"][:2]).tolist()]}
        for image in map(json.loads, printed.splitlines())
        for found in image["objects"]
    ]
    (tmp_path / "lines.jsonl").write_text(printed, encoding="utf-16")  # as PowerShell redirects it
    (tmp_path / "results.json").write_text(json.dumps(results))
    expected = pycocotools_scores(labels, results)
    for metrics in (
        trained.metrics,
        json.loads(command(capsys, "eval", trained.path, scenes)),
        json.loads(command(capsys, "score", tmp_path / "lines.jsonl", scenes)),
        foveal.score(tmp_path / "results.json", scenes),
    ):
        assert {name: metrics["bbox"][name] for name in expected} == pytest.approx(expected, abs=1e-3)


def test_predicts_paths_pillow_images_arrays_and_lists_alike(trained, scenes):
    model, file = foveal.load(trained), scenes / "images" / "val" / "val-0001.jpg"
    found = model.predict(file)
    assert len(found)
    assert found.scores.min() >= model.card.threshold > model.predict(file, score=0.001).scores.min()
    picture = Image.open(file)
    for other in model.predict([str(file), picture, np.asarray(picture)]):
        assert other.boxes == pytest.approx(found.boxes, abs=1e-2)
    larger = model.predict(picture.resize((384, 384), Image.Resampling.NEAREST))
    assert larger.boxes == pytest.approx(4 * found.boxes, abs=0.1)
    assert larger.draw().shape == (384, 384, 3)
    assert set(model.predict(file, score=0.001, classes=["star"]).names) == {"star"}
    with pytest.raises(foveal.InputError, match="type NoneType is not an image"):
        model.predict(None)
    with pytest.raises(foveal.InputError, match="Did you mean 'star'"):
        model.predict(file, classes=["stra"])


def test_predict_draws_each_image_and_names_a_broken_one(trained, scenes, tmp_path, capsys):
    source = tmp_path / "photos"
    (source / "deeper").mkdir(parents=True)
    for name in ("a.jpg", "a.PNG", "deeper/a.jpg", "._a.jpg"):
        Image.open(scenes / "images" / "val" / "val-0001.jpg").save(source / name)
    (source / "broken.jpg").write_text("not an image")
    assert len(foveal.predict(trained, source, out=tmp_path / "out")) == 3
    assert "broken.jpg" in capsys.readouterr().err
    assert len(list((tmp_path / "out").rglob("*.jpg"))) == 3
    assert len((tmp_path / "out" / "predictions.jsonl").read_text().splitlines()) == 3


def relabelled(scenes, folder, names):
    shutil.copytree(scenes, folder)
    for file in folder.glob("annotations/*.json"):
        labels = json.loads(file.read_text())
        labels["categories"] = [{"id": 10 - old, "name": name} for old, name in enumerate(names, 1)]
        for annotation in labels["annotations"]:
            annotation["category_id"] = 10 - annotation["category_id"]
        file.write_text(json.dumps(labels))
    return folder


def test_classes_are_matched_by_name_and_mismatches_reported(trained, scenes, tmp_path, capsys):
    scores = foveal.evaluate(trained, relabelled(scenes, tmp_path / "a", ["ball", "crate", "star"]))["bbox"][
        "per_class"
    ]
    assert scores["star"] == pytest.approx(trained.metrics["bbox"]["per_class"]["star"])
    assert scores["crate"]["AP"] == 0
    said = capsys.readouterr().err
    assert "(crate)" in said
    assert "(box)" in said
    with pytest.raises(foveal.InputError, match="share no name"):
        foveal.evaluate(trained, relabelled(scenes, tmp_path / "b", "xyz"))


def test_fine_tuning_keeps_the_rows_of_classes_with_the_same_name(trained, scenes, tmp_path):
    data = relabelled(scenes, tmp_path / "data", ["ball", "crate", "star"])
    still = {"stages": [{"name": "still", "frozen": ["norms"]}], "schedule.peak": 0, "schedule.floor": 0}
    run = foveal.train(data, out=tmp_path / "run", weights=trained, epochs=1, set=still)
    old, new = load_file(trained.model), load_file(run.model)
    assert foveal.load(run).card.classes.names == ("star", "crate", "ball")
    assert torch.equal(new["class_layers.0.weight"][[0, 2]], old["class_layers.0.weight"][[2, 0]])
    assert torch.allclose(new["class_layers.0.weight"][1], old["class_layers.0.weight"].mean(dim=0))
    assert run.metrics["bbox"]["per_class"]["star"] == pytest.approx(trained.metrics["bbox"]["per_class"]["star"])


def test_a_set_with_no_splits_is_scored_on_what_training_held_out(scenes, tmp_path, capsys):
    shutil.copytree(scenes / "images" / "val", tmp_path / "data")
    shutil.copy(scenes / "annotations" / "val.json", tmp_path / "data" / "labels.json")
    run = foveal.train(tmp_path / "data", out=tmp_path / "run", backbone="test_resnet", weights="none", epochs=1)
    assert "13 images" in capsys.readouterr().err
    assert foveal.evaluate(run, tmp_path / "data") == run.metrics
    assert "Scoring 3 images" in capsys.readouterr().err
    labels = json.loads((tmp_path / "data" / "labels.json").read_text())
    labels["annotations"][0]["bbox"][2] -= 1
    (tmp_path / "data" / "labels.json").write_text(json.dumps(labels))
    foveal.evaluate(run, tmp_path / "data")
    assert "Scoring 3 images" in capsys.readouterr().err
    assert yaml.safe_load((run.path / "config.yaml").read_text())["format"] == 1


def test_score_tells_splits_apart_whose_images_share_names(trained, tmp_path, capsys):
    write_scenes(data := tmp_path / "data", {"train": 4, "val": 4}, 96, generate=colour_coded_scene)
    for file in data.glob("images/*/*.jpg"):
        file.rename(file.with_name(file.name.partition("-")[2]))
    for file in data.glob("annotations/*.json"):
        file.write_text(file.read_text().replace(f'"{file.stem}-', '"'))
    (tmp_path / "found").write_text(
        command(capsys, "predict", trained.path, data / "images" / "train", "--score", 0.001)
    )
    expected = foveal.evaluate(trained, data, split="train")["bbox"]["AP"]
    assert foveal.score(tmp_path / "found", data)["bbox"]["AP"] == pytest.approx(expected, abs=1e-3)
    with pytest.raises(foveal.InputError, match="split train, not of val"):
        foveal.score(tmp_path / "found", data, split="val")


def test_models_lists_every_family_at_80_classes(capsys):
    models = {model["name"]: model for model in json.loads(command(capsys, "models"))}
    assert models["yolox-nano"]["parameters"] == 912_159
    assert models["quick-resnet18"]["weights"] == "timm/resnet18.a1_in1k"
    assert models["dfine-n"]["weights"].endswith("dfine-nano-coco")
    assert all(model["licence"] for model in models.values())
