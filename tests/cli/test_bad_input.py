"""Each mistake gets exit status 2 and one message, and changes nothing."""

import json
import shlex
import subprocess
import sys

import pytest
import timm
import torch
from safetensors.torch import save_file

import foveal
from foveal.cli.main import main

TINY = "--backbone test_resnet --weights none --epochs 1"


@pytest.fixture(scope="module")
def place(tiny_scenes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("mistakes")
    (folder / "data").symlink_to(tiny_scenes)
    run = foveal.train(tiny_scenes, out=folder / "run", backbone="test_resnet", weights="none", epochs=1)
    (folder / "empty").mkdir()
    (folder / "broken").mkdir()
    (folder / "broken" / "train.json").write_bytes((tiny_scenes / "annotations" / "train.json").read_bytes()[:-40])
    (folder / "cut.safetensors").write_bytes(run.model.read_bytes()[:-100])
    save_file({"x": torch.zeros(1)}, folder / "foreign.safetensors")
    save_file({"x": torch.zeros(1)}, folder / "newer.safetensors", {"foveal": json.dumps({"format": 99})})
    (folder / "results.json").write_text('[{"image_id": 999, "category_id": 1, "bbox": [0, 0, 5, 5], "score": 1}]')
    (folder / "lines.jsonl").write_text('\n{"file": 3}')
    (folder / "recipe.yaml").write_text("optimizer: {rat: 1}")
    return folder


@pytest.fixture(autouse=True)
def no_network(monkeypatch):
    create = timm.create_model

    def offline(name, pretrained=False, **options):
        if pretrained:
            raise OSError("no route to the hub")
        return create(name, **options)

    monkeypatch.setattr(timm, "create_model", offline)


@pytest.mark.parametrize(
    ("command", "said"),
    [
        ("train nowhere --out new", "nowhere: does not exist"),
        ("train empty --out new", "empty: holds no labels in a known format"),
        ("train broken --out new", "train.json"),
        ("train data", "--out RUN"),
        (f"train data --out run {TINY}", "run: already holds a run"),
        (f"train data --out broken {TINY}", "broken: already holds"),
        ("train data --out new --model yolov8-nn", "Did you mean 'yolov8-n'?"),
        ("train data --out new --model quick-resnet81", "Did you mean"),
        ("train data --out new --epoch 3", "Did you mean '--epochs'?"),
        ("train data --out new --epochs 0", "--epochs cannot be 0"),
        ("train data --out new --size 100", "multiple of 32"),
        ("train data --out new --time 5", "90s, 5m or 2h"),
        ("train data --out new --time 5m --epochs 2", "Give one of them"),
        ("train data --out new --device abacus", "device 'abacus' cannot be used"),
        ("train data --out new --recipe yolo", "Did you mean 'yolox'?"),
        (f"train data --out new --recipe recipe.yaml {TINY}", "recipe.yaml: a recipe has no field optimizer.rat"),
        (f"train data --out new --set model.widht=8 {TINY}", "Did you mean 'width'?"),
        ("train data --out new --epochs 1", "timm/resnet18.a1_in1k cannot be downloaded"),
        ("train data --out new --model yolox-nano --weights run", "tensors missing (backbone."),
        ("train --resume empty", "empty: holds no run"),
        ("eval nowhere data", "nowhere: does not exist"),
        ("eval empty data", "holds no best.safetensors"),
        ("eval cut.safetensors data", "cut.safetensors: is damaged"),
        ("eval recipe.yaml data", "recipe.yaml: is damaged, or is not Foveal's"),
        ("eval foreign.safetensors data", "has no 'foveal' description"),
        ("eval newer.safetensors data", "Upgrade Foveal"),
        ("eval run data --split test", "has no split named 'test'"),
        ("predict run empty", "empty: holds no images"),
        ("predict run recipe.yaml", "recipe.yaml"),
        ("predict run data --score 25", "between 0 and 1"),
        ("predict run data --out run", "already holds files"),
        ("score results.json data", "none of its images (999)"),
        ("score lines.jsonl data", "lines.jsonl, line 2"),
        ("demo --out run", "already holds files"),
        ("trian", "train"),
    ],
)
def test_a_mistake_is_explained(place, monkeypatch, capsys, command, said):
    def contents():
        return {file: file.is_file() and file.stat().st_mtime_ns for file in place.rglob("*")}

    monkeypatch.chdir(place)
    before = contents()
    assert main(shlex.split(command)) == 2
    printed = capsys.readouterr()
    assert printed.out == ""
    assert printed.err.count("error: ") == 1
    assert said in printed.err.splitlines()[-1]
    assert contents() == before


def test_the_demo_runs_with_no_network_and_says_so(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("foveal.api.demo._SCENES", {"train": 8, "val": 4, "test": 2})
    assert main(["demo", "--out", str(tmp_path), "--time", "1s"]) == 0
    printed = capsys.readouterr()
    assert "The demo starts from random weights" in printed.err
    assert "AP50" in printed.out
    assert (tmp_path / "predictions.jpg").is_file()


@pytest.mark.parametrize(("arguments", "unwanted"), [("--help", "numpy"), ("score results.json data", "torch")])
def test_commands_import_only_what_they_need(place, arguments, unwanted):
    command = [sys.executable, "-X", "importtime", "-m", "foveal", *arguments.split()]
    imports = subprocess.run(command, cwd=place, capture_output=True, text=True, check=False).stderr.split()
    assert "foveal.cli.main" in imports
    assert unwanted not in imports
