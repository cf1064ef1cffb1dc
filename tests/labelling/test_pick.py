import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
import timm

import foveal
from foveal.cli.main import main
from foveal.core.errors import InputError
from foveal.core.instances import Instances
from foveal.core.thresholds import Thresholds
from foveal.labelling.picking.choice import doubt_of, herd
from foveal.labels.model_labelled import FROM_NAMES
from foveal.labels.reading import read_dataset
from foveal.labels.scenes import write_scenes


@pytest.fixture(scope="module", autouse=True)
def small_backbones():
    create = timm.create_model
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(timm, "create_model", lambda name, pretrained=False, **options: create("test_resnet", **options))
        yield


@pytest.fixture(scope="module")
def trained(tiny_scenes, tmp_path_factory):
    options = {
        "model": "quick-resnet18",
        "epochs": 1,
        "size": 64,
        "task": "detect",
        "workers": 0,
        "set": {"precision": "fp32"},
    }
    return foveal.train(tiny_scenes, out=tmp_path_factory.mktemp("pick") / "run", **options)


@pytest.fixture
def pool(tmp_path):
    write_scenes(tmp_path / "scenes", {"train": 8}, 64, seed=5)
    (folder := tmp_path / "pool").mkdir()
    for name, file in zip("abcdefgh", sorted(tmp_path.glob("scenes/images/train/*")), strict=True):
        shutil.copy(file, folder / f"{name}.jpg")
    return folder


def stems(result):
    return [Path(file).stem for file in result.picked]


def test_the_picked_images_are_written_with_the_models_predictions(trained, pool, tmp_path, capsys, monkeypatch):
    model = foveal.load(trained)
    scores = np.sort(np.concatenate([found.scores for found in foveal.predict(model, pool, score=0.001)]))
    model.card = model.card.with_thresholds(Thresholds(float(scores[-41:-39].mean())))
    monkeypatch.setattr("foveal.api.pick.load", lambda *_, **__: model)
    (pool / "broken.jpg").write_bytes(b"no picture")
    assert main(["pick", str(trained.path), str(pool), "--count", "5", "--out", str(tmp_path / "out"), "--json"]) == 0
    result, split = json.loads(capsys.readouterr().out), read_dataset(tmp_path / "out").splits["all"]
    assert result["skipped"] == [str(pool / "broken.jpg")]
    assert [split.path(index).name for index in range(5)] == [Path(file).name for file in result["picked"]]
    assert len(split.boxes) > 0
    for written, predicted in zip(split.labels(), foveal.predict(model, result["picked"]), strict=True):
        np.testing.assert_allclose(written.boxes, predicted.boxes, atol=0.05)
    assert "Model-labelled" in (tmp_path / "out/model-labelled.json").read_text()
    assert Path(result["sheet"]).is_file()


def test_neither_the_runs_images_nor_two_copies_are_picked(trained, tiny_scenes, pool, tmp_path, capsys):
    def resized(source, name, flip=False):
        image = cv2.resize(cv2.imread(str(source)), (128, 128))
        cv2.imwrite(str(pool / name), image[:, ::-1] if flip else image)

    shutil.copy(tiny_scenes / "images/train/train-0001.jpg", pool / "x.jpg")
    resized(tiny_scenes / "images/train/train-0002.jpg", "y.jpg")
    resized(tiny_scenes / "images/val/val-0001.jpg", "z.jpg", flip=True)
    shutil.copy(pool / "a.jpg", pool / "a-same.jpg")
    resized(pool / "b.jpg", "b-larger.jpg")
    resized(pool / "c.jpg", "c-mirrored.jpg", flip=True)
    picked = foveal.pick(trained, pool, count=14, out=tmp_path / "out")
    assert sorted(stem[0] for stem in stems(picked)) == list("abcdefgh")
    assert "Picked only 8 of 11 new images" in capsys.readouterr().err


def test_images_that_only_names_have_labelled_can_be_picked(trained, tiny_scenes, tmp_path):
    data, run = shutil.copytree(tiny_scenes, tmp_path / "data"), shutil.copytree(trained.path, tmp_path / "run")
    (run / "config.yaml").write_text((run / "config.yaml").read_text().replace(str(tiny_scenes), str(data)))
    with pytest.raises(InputError, match="labelled already"):
        foveal.pick(run, data / "images/train", count=2, out=tmp_path / "none")
    (data / "model-labelled.json").write_text(json.dumps({"description": FROM_NAMES}))
    assert foveal.pick(run, data / "images/train", count=2, out=tmp_path / "out").images == 2


def test_an_earlier_pick_can_be_excluded_and_a_lone_model_says_what_it_cannot_know(trained, pool, tmp_path, capsys):
    model = shutil.copy(trained.model, tmp_path)
    first = foveal.pick(model, pool, count=5, out=tmp_path / "first")
    assert "training images are not known" in capsys.readouterr().err
    second = foveal.pick(model, pool, count=3, exclude=first, out=tmp_path / "second")
    assert sorted(stems(first) + stems(second)) == list("abcdefgh")
    with pytest.raises(InputError, match="labelled already"):
        foveal.pick(model, pool, count=1, exclude=[first, second], out=tmp_path / "third")
    (picks := tmp_path / "picks").mkdir()
    for earlier in (first, second):
        shutil.move(earlier, picks)
    with pytest.raises(InputError, match="labelled already"):
        foveal.pick(model, pool, count=1, exclude=picks, out=tmp_path / "third")
    assert not (tmp_path / "third").exists()


def test_a_fixed_camera_gives_frames_that_lie_apart_and_one_of_a_pause(trained, tmp_path):
    (frames := tmp_path / "frames").mkdir()
    ground = np.kron(np.random.default_rng(0).integers(0, 200, (16, 16, 3)), np.ones((8, 8, 1))).astype(np.uint8)
    for number in range(90):
        image = cv2.circle(ground.copy(), (8 + 2 * min(number, 55), 64), 6, (255, 255, 255), -1)
        cv2.imwrite(str(frames / f"{number:03d}.jpg"), image, [cv2.IMWRITE_JPEG_QUALITY, 60 + number // 3])
    numbers = sorted(map(int, stems(foveal.pick(trained, frames, count=6, out=tmp_path / "out"))))
    assert len(numbers) == 6
    assert np.diff(numbers).min() >= 5
    assert sum(number >= 55 for number in numbers) <= 1


@pytest.mark.parametrize("count", [0, -1, 2.5, "3"])
def test_a_count_is_a_whole_number(pool, tmp_path, count):
    with pytest.raises(InputError, match="--count cannot be"):
        foveal.pick("model", pool, count=count, out=tmp_path / "out")


def test_doubt_is_greatest_at_each_class_s_own_threshold():
    def doubt(score, kind):
        return doubt_of(Instances(np.zeros((1, 4)), np.array([kind]), np.array([score])), Thresholds(0.5, (0.2, 0.7)))

    assert doubt(0.2, 0) == pytest.approx(doubt(0.7, 1))
    assert (
        doubt(0.2, 0) > doubt(0.3, 0) > doubt(0.7, 0) == doubt(0.2, 1) == doubt_of(Instances.empty(), Thresholds(0.5))
    )


def test_picks_go_to_doubtful_groups_in_turn_and_not_to_outliers_or_what_is_labelled():
    groups = np.repeat(range(5), [10, 10, 10, 10, 1])
    embeddings = np.eye(16)[groups] + np.random.default_rng(0).normal(0, 0.02, (41, 16))
    doubts, none = np.array([0.5, 1.0, 0.8, 0.1, 2.0])[groups], np.zeros((0, 16))
    assert groups[herd(doubts, embeddings, none, 3, lambda _: True)].tolist() == [1, 2, 0]
    assert groups[herd(doubts, embeddings, np.eye(16)[[1]], 2, lambda _: True)].tolist() == [2, 0]
    assert herd(doubts, embeddings, none, 3, lambda image: image == 35) == [35]
