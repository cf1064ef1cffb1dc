import json
import shutil

import numpy as np
import pytest

import foveal
from foveal.cli.main import main
from foveal.labels.reading import read_dataset
from foveal.reporting.comparison import independent_groups
from tests.learnable import write_swapping_squares

BRIEF = {"size": 96, "epochs": 1, "device": "cpu", "set": {"precision": "fp32"}}


def edited(source, folder, edit):
    shutil.copytree(source, folder)
    files = {name: folder / "annotations" / f"{name}.json" for name in ("train", "val")}
    labels = {name: json.loads(file.read_text()) for name, file in files.items()}
    edit(labels, folder)
    for name, file in files.items():
        file.write_text(json.dumps(labels[name]))
    return folder


@pytest.fixture(scope="module")
def leaky(scenes, tmp_path_factory):
    """A brief run whose classes are in reverse order, and which trained on copies of 4 validation images."""

    def edit(labels, folder):
        for split in labels.values():
            for category in split["categories"]:
                category["id"] = 10 - category["id"]
            split["categories"].reverse()
            for label in split["annotations"]:
                label["category_id"] = 10 - label["category_id"]
        for source, copy in zip(
            *(sorted((folder / "images" / name).iterdir())[:4] for name in ("val", "train")), strict=True
        ):
            shutil.move(source, copy)
        gone = {image["id"] for image in labels["val"]["images"][:4]}
        labels["val"]["images"] = labels["val"]["images"][4:]
        labels["val"]["annotations"] = [one for one in labels["val"]["annotations"] if one["image_id"] not in gone]

    folder = tmp_path_factory.mktemp("leaky")
    data = edited(scenes, folder / "data", edit)
    return foveal.train(data, out=folder / "run", backbone="test_resnet", weights="none", **BRIEF)


def test_a_run_has_the_scores_of_eval_and_equals_itself(trained, capsys):
    assert main(["compare", str(trained.path), str(trained.model), "--json"]) == 0
    printed = capsys.readouterr()
    result = json.loads(printed.out)
    assert result == foveal.compare([trained, trained.model]) and "warning" not in printed.err
    assert (result["images"], result["left_out"]) == (16, 0)
    for key in ("bbox", "segm"):
        first, second = (run[key] for run in result["runs"])
        assert first["interval"][0] < first["AP"] == pytest.approx(trained.metrics[key]["AP"], abs=1e-3)
        assert second["difference"] == {"AP": 0, "interval": [0, 0], "verdict": "unclear"}


def test_classes_go_by_name_and_images_that_a_run_trained_on_are_left_out(trained, leaky, capsys):
    assert foveal.load(leaky).card.classes.names == foveal.load(trained).card.classes.names[::-1]
    forward, backward = foveal.compare(trained, leaky), foveal.compare(leaky, trained)
    assert "was trained on 4 of the 16 images" in capsys.readouterr().err
    assert [(one["images"], one["left_out"]) for one in (forward, backward)] == [(12, 4), (12, 0)]
    for name, row in forward["runs"][0]["bbox"]["per_class"].items():
        assert 0.2 < row["AP"] == pytest.approx(backward["runs"][1]["bbox"]["per_class"][name]["AP"])
    assert [one["runs"][1]["bbox"]["difference"]["verdict"] for one in (forward, backward)] == ["worse", "better"]
    assert main(["compare", str(leaky.path), str(trained.path)]) == 0
    assert "better" in capsys.readouterr().out


def test_what_a_runs_starting_model_trained_on_counts_too(scenes, leaky, tmp_path):
    assert foveal.compare(foveal.train(scenes, out=tmp_path, weights=leaky, **BRIEF))["left_out"] == 4


def test_training_images_alone_are_refused(trained):
    with pytest.raises(foveal.InputError, match="no labelled image that no run was trained on"):
        foveal.compare(trained, split="train")


def test_a_lone_model_file_needs_data_and_is_not_vouched_for(trained, scenes, tmp_path, capsys):
    file = shutil.copy(trained.model, tmp_path)
    with pytest.raises(foveal.InputError, match="--data"):
        foveal.compare(file)
    assert foveal.compare(file, data=scenes)["runs"][0]["held_out"]
    assert not foveal.compare(file, data=scenes, split="train")["runs"][0]["held_out"]
    assert "may have been trained on these images" in capsys.readouterr().err


@pytest.mark.parametrize("clips", [1, 5])
def test_the_frames_of_a_clip_are_resampled_together(tmp_path, capsys, clips):
    write_swapping_squares(tmp_path, [f"val/{number}" for number in range(clips)])
    (split,) = read_dataset(tmp_path).splits.values()
    groups = independent_groups(split)
    assert (np.diff(groups) >= 0).all() and len(set(groups)) == (8 if clips == 1 else 5)
    assert ("only 1 clip" in capsys.readouterr().err) == (clips == 1)
