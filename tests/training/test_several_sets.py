"""Both sets show every class, and each labels some."""

import shutil

import numpy as np
import pytest

import foveal
from foveal.labels.scenes import write_scenes
from tests.engine.runs import After, state, terminate
from tests.labels.test_sets import scenes, with_only
from tests.tiny import Tiny, resume_tiny, train_tiny

PLAIN = {"stages": [{"name": "whole", "augment": {"flip": 0.5}}], "optimizer.rate": 0.02}


def squares(random, size):
    """A red one and a green one, as the scenes' first two classes."""
    image = random.integers(60, size=(size, size, 3), dtype=np.uint8)
    corners = np.column_stack([32 * random.permutation(2) + random.integers(16, size=2), random.integers(48, size=2)])
    for channel, (x, y) in enumerate(corners):
        image[y : y + 16, x : x + 16, channel] = 255
    return image, foveal.Instances(np.hstack([corners, corners + 16]), [0, 1])


def test_a_class_that_one_set_labels_is_learnt_in_spite_of_a_larger_set_that_does_not(tmp_path):
    for seed, (name, count) in enumerate({"red": 40, "green": 8, "both": 8}.items()):
        write_scenes(tmp_path / name, {"train": count}, 64, seed, squares)
    sets = [with_only(tmp_path / "red", "ball"), with_only(tmp_path / "green", "box")]
    foveal.convert(sets, tmp_path / "as background", to="voc")

    def green_score(data, name):
        options = {"model": Tiny(2, dropout=0), "epochs": 20, "batch": 8, "set": PLAIN, "val": "none"}
        model = foveal.load(train_tiny(data, tmp_path / name, **options), network=Tiny(2), device="cpu")
        found = model.predict(sorted(tmp_path.glob("both/images/train/*")), score=0.01)
        return np.mean([own[own.names == "box"].scores.max(initial=0) for own in found])

    assert green_score(sets, "joined") > 1.5 * green_score(tmp_path / "as background", "plain")


def test_a_run_on_several_sets_resumes_and_is_scored_as_it_was_validated(tmp_path, run, capsys):
    sets = [
        scenes(tmp_path / "a", {"train": 8, "val": 4}, 1, "box"),
        scenes(tmp_path / "b", {"train": 15}, 2, "ball", "star"),
    ]
    whole = train_tiny(sets, tmp_path / "whole")
    with pytest.raises(foveal.FovealError, match="--resume"):
        train_tiny(sets, run, hooks=[After(3, terminate)])
    moved = [sets[0], shutil.move(sets[1], tmp_path / "moved")]
    resume_tiny(run, data=moved)
    assert all(tensor.equal(state(run)[name]) for name, tensor in state(whole.path).items())
    model = foveal.load(run, network=Tiny(), device="cpu")
    assert foveal.evaluate(model, moved)["bbox"] == whole.metrics["bbox"]
    capsys.readouterr()
    foveal.evaluate(model, moved[1])
    assert "3 images of split val (held out in training)" in capsys.readouterr().err
    assert str(moved[1]) in foveal.report(run, data=moved, network=Tiny()).read_text()


def test_a_prediction_of_a_class_that_its_image_does_not_label_is_no_false_alarm(tmp_path):
    sets = [scenes(tmp_path / "a", {"val": 4}, 1, "box"), scenes(tmp_path / "b", {"val": 4}, 2, "ball", "star")]
    foveal.convert(sets, tmp_path / "joined", to="coco")
    foveal.convert([scenes(tmp_path / f"all {seed}", {"val": 4}, seed) for seed in (1, 2)], tmp_path / "all", to="coco")
    scores = foveal.score(tmp_path / "all" / "annotations" / "val.json", tmp_path / "joined")
    assert (scores["bbox"]["AP"], scores["operating_point"]["precision"]) == (pytest.approx(1), 1)
