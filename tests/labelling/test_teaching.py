"""The teacher's run is real but tiny. Its labels come from a model that was pretrained on other scenes."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import timm
from msgspec.structs import replace
from PIL import Image

import foveal
from foveal.core.errors import InputError
from foveal.core.instances import Instances
from foveal.core.thresholds import Thresholds
from foveal.engine.folder import RunFolder
from foveal.labelling.teaching import images, labels, running
from foveal.labels.scenes import write_scenes
from foveal.reporting.provenance import training_images
from foveal.training.config import read_config
from foveal.training.data import read_training_data
from foveal.training.options import Options, Request
from tests.engine.runs import After, Killed, die, state, terminate
from tests.tiny import Tiny, resume_tiny, train_tiny

PLAIN = {"stages": [{"name": "whole", "augment": {"flip": 0.5}}]}


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    folder = tmp_path_factory.mktemp("world")
    write_scenes(folder / "few", {"train": 4, "val": 16, "test": 2}, 64)
    write_scenes(folder / "more", {"train": 64}, 64, seed=1)
    write_scenes(folder / "other", {"train": 128, "val": 16}, 64, seed=2)
    return folder


@pytest.fixture(scope="module")
def strong(world):
    trained = train_tiny(world / "other", world / "strong", model=Tiny(dropout=0), epochs=30, batch=8, set=PLAIN)
    model = foveal.load(trained, network=Tiny(), device="cpu")
    model.card = replace(model.card, scores={})  # It is trusted, however it scores.
    return model


@pytest.fixture
def photos(world, tmp_path):
    (folder := tmp_path / "photos").mkdir()
    for file in sorted(world.glob("more/images/train/*"))[:8]:
        shutil.copy(file, folder)
    return folder


@pytest.fixture(autouse=True)
def teacher(monkeypatch, strong):
    checked, create_model = Options.of, timm.create_model

    def short(given):
        options = checked(given)
        if not (options.out or options.resume).endswith("teacher"):
            return options
        return replace(options, epochs=options.epochs and 2, size=64, set={"precision": "fp32"})

    monkeypatch.setattr(Options, "of", short)
    monkeypatch.setattr(timm, "create_model", lambda _, pretrained=False, **more: create_model("test_resnet", **more))
    monkeypatch.setattr(running, "load", lambda *_, **__: strong)


def taught_names(run):
    return sorted(image["file_name"] for image in json.loads(RunFolder(run).taught_labels.read_text())["images"])


def test_the_student_gains_from_the_teacher(world, tmp_path):
    def score(name, **options):
        trained = train_tiny(world / "few", tmp_path / name, model=Tiny(dropout=0), task="detect", set=PLAIN, **options)
        return trained.steps, trained.metrics["bbox"]["AP50"]

    steps, taught = score("taught", unlabelled=world / "more" / "images", epochs=20)
    _, alone = score("alone", epochs=steps)
    assert taught > alone + 0.05


def test_no_labelled_image_is_taught_under_any_name(world, photos, run, capsys):
    few, own = world / "few" / "images", {file.name for file in photos.iterdir()}
    for split in ("train", "val", "test"):
        shutil.copy(few / split / f"{split}-0001.jpg", photos / f"copy-{split}.jpg")
    (photos / "link.jpg").symlink_to(few / "val" / "val-0002.jpg")
    Image.open(few / "val" / "val-0003.jpg").resize((96, 96)).save(photos / "resized.png")
    Image.open(few / "test" / "test-0002.jpg").transpose(Image.Transpose.FLIP_LEFT_RIGHT).save(photos / "mirror.png")
    (photos / "broken.jpg").write_bytes(b"no image")
    train_tiny(world / "few", run, unlabelled=photos, epochs=1)
    said = capsys.readouterr().err
    assert "Left out 4 unlabelled images that the labelled data has too" in said
    assert "2 for looking like a validation or test image" in said
    assert "1 unlabelled image that cannot be read" in said
    assert set() < set(taught_names(run)) <= own
    files, is_all = training_images(run, {})
    assert (len(files), is_all) == (4 + len(taught_names(run)), True)


def test_both_models_hold_out_the_same_real_images(world, run, tmp_path):
    write_scenes(data := tmp_path / "data", {"train": 10}, 64, seed=3)
    train_tiny(data, run, unlabelled=world / "more" / "images" / "*" / "*-000?.jpg", epochs=1)
    student, teacher = (read_config(folder.config) for folder in (RunFolder(run), RunFolder(run).teacher))
    assert student.fingerprint["val"] == teacher.fingerprint["val"]
    assert student.fingerprint["train"] != teacher.fingerprint["train"]


def test_a_run_that_is_stopped_at_every_stage_ends_as_a_whole_one(world, photos, run, tmp_path, monkeypatch):
    whole = train_tiny(world / "few", tmp_path / "whole", unlabelled=photos)
    with monkeypatch.context() as patch:
        patch.setattr("foveal.training.running.Display", lambda: After(1, terminate))
        with pytest.raises(foveal.FovealError, match=f"--resume {run}$"):
            train_tiny(world / "few", run, unlabelled=photos)
    with pytest.raises(InputError, match="another --seed"):
        train_tiny(world / "few", run, unlabelled=photos, seed=1)
    with pytest.raises(InputError, match="another --unlabelled"):
        train_tiny(world / "few", run)
    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(labels, "as_labels", lambda *_: die())
        resume_tiny(run)
    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr("foveal.training.launching.write_config", lambda *_: die())
        train_tiny(world / "few", run, unlabelled=photos)
    monkeypatch.setattr(running, "label_images", lambda *_: die())
    with pytest.raises(foveal.FovealError, match="--resume"):
        resume_tiny(run, hooks=[After(2, terminate)])
    moved = run.rename(tmp_path / "moved")
    branch = resume_tiny(moved, out=tmp_path / "branch", fresh="optimizer")
    assert taught_names(branch.path) == taught_names(moved)
    resume_tiny(moved, unlabelled=photos.rename(tmp_path / "pictures"))
    assert all(tensor.equal(state(moved)[name]) for name, tensor in state(whole.path).items())


def test_the_time_is_shared_and_labelling_stops_when_its_share_is_spent(world, run, monkeypatch, capsys):
    monkeypatch.setattr(running, "_STUDENT_SHARE", 1)
    train_tiny(world / "few", run, unlabelled=world / "more" / "images", epochs=None, time=3)
    student, teacher = (read_config(folder.config) for folder in (RunFolder(run), RunFolder(run).teacher))
    assert (student.request.time, teacher.recipe.seconds) == (3, 1)
    spent = json.loads((run / "teaching" / "plan.json").read_text())["seconds"]
    assert 0.3 <= student.recipe.seconds <= max(0.31, 3 - spent)
    assert "The teacher labelled 1 of 64 images" in capsys.readouterr().err


def test_a_segmenter_teaches_masks_in_tiles(world, photos, run, monkeypatch):
    def eager(path, device):
        model = foveal.load(path, device=device)
        model.card, model.max_objects = replace(model.card.with_thresholds(Thresholds(0.001)), scores={}), 3
        return model

    monkeypatch.setattr(running, "load", eager)
    foveal.train(world / "few", out=run, unlabelled=photos, task="segment", tile=64, size=64, epochs=1, workers=0)
    config = read_config(RunFolder(run).config)
    train = read_training_data(config.request, RunFolder(run)).train.source
    real = read_training_data(Request(data=config.request.data)).train
    assert train.masks.present[len(real.boxes) :].any()
    assert list(train.masks[: len(real.boxes)].contents()) == list(real.masks.contents())
    np.testing.assert_array_equal(train.boxes[: len(real.boxes)], real.boxes)


def test_doubtful_detections_are_stored_as_ignore_regions(world, photos, run, strong, monkeypatch):
    boxes = np.array([[0, 0, 20, 20], [1, 0, 20, 20], [30, 30, 50, 50], [40, 0, 60, 20]])
    found = Instances(boxes, np.array([1, 0, 2, 0]), np.array([0.6, 0.5, 0.5, 0.4]))
    taught = labels.as_labels(found, Thresholds(0.5, (0.7, 0.5, 0.5)))
    monkeypatch.setattr(labels, "as_labels", lambda *_: taught)
    train_tiny(world / "few", run, unlabelled=photos, epochs=1)
    objects = read_training_data(read_config(RunFolder(run).config).request, RunFolder(run)).train.objects(4)
    assert objects.boxes.tolist() == boxes[[0, 2, 3]].tolist()
    assert (objects.classes[:2].tolist(), objects.crowd.tolist()) == ([1, 2], [False, False, True])


@pytest.fixture
def half_labelled(world, tmp_path):
    """A YOLO set with 4 labelled training images, 1 empty label file, and images with none in every split."""
    foveal.convert(world / "few", data := tmp_path / "half", to="yolo")
    more = sorted(world.glob("more/images/train/*"))
    for number, (file, folder) in enumerate(zip(more, ["train"] * 19 + ["test"] * 4 + ["background"], strict=False)):
        (data / "images" / folder).mkdir(exist_ok=True)
        shutil.copy(file, data / "images" / folder / f"new-{number}.jpg")
    (data / "labels" / "train" / "new-0.txt").touch()
    Image.open(data / "images" / "test" / "new-20.jpg").resize((96, 96)).save(data / "images" / "train" / "twin.png")
    return data


def test_images_that_lie_in_the_set_with_no_labels_are_taught_by_default(half_labelled, run, tmp_path, capsys):
    with pytest.raises(foveal.FovealError, match="--resume"):
        train_tiny(half_labelled, run, epochs=10, hooks=[After(2, terminate)])
    said = capsys.readouterr().err
    assert "19 images of the set have no labels, so a teacher" in said
    assert "1 for looking like a validation or test image" in said
    assert set() < set(taught_names(run)) <= {f"new-{number}.jpg" for number in range(1, 19)}
    assert (run / "teaching" / "labels.jpg").exists()
    resume_tiny(run, data=half_labelled.rename(tmp_path / "moved"))
    assert "Model-labelled by a teacher" in (run / "report.html").read_text()


@pytest.mark.parametrize(
    "options", [{"unlabelled": "none", "epochs": 10}, {"epochs": 9}, {"epochs": None, "time": "2m"}], ids=str
)
def test_a_short_run_gets_no_teacher_that_it_did_not_ask_for(half_labelled, run, options):
    with pytest.raises(Killed):
        train_tiny(half_labelled, run, hooks=[After(1, die)], **options)
    assert not (run / "teaching").exists()


def test_images_in_which_little_is_found_are_taken_for_background(half_labelled, run, monkeypatch, capsys):
    found = iter([labels.as_labels(Instances([[0, 0, 9, 9]], [0]), Thresholds(0.5))] * 3)
    monkeypatch.setattr(labels, "as_labels", lambda *_: next(found, Instances.empty()))
    with pytest.raises(Killed):
        train_tiny(half_labelled, run, epochs=10, hooks=[After(1, die)])
    assert "seem to be background" in capsys.readouterr().err
    assert not RunFolder(run).taught_labels.exists()


def test_with_no_model_named_the_student_goes_on_from_the_teacher(world, photos, run, capsys):
    foveal.train(world / "few", out=run, unlabelled=photos, epochs=1, task="detect", workers=0)
    assert "The class head keeps what it knows" in capsys.readouterr().err.partition("Training the student")[2]


def test_no_frame_between_held_out_frames_is_taught(world, tmp_path):
    write_scenes(data := tmp_path / "clip", {"train": 60}, 64, seed=4)
    listing = json.loads((file := data / "annotations" / "train.json").read_text().replace("train-0", "frame_0"))
    for image in data.glob("images/train/*"):
        image.rename(image.with_name(image.name.replace("train-", "frame_")))
    listing["images"] = listing["images"][1::2]
    listing["annotations"] = [row for row in listing["annotations"] if row["image_id"] % 2 == 0]
    file.write_text(json.dumps(listing))
    read = read_training_data(Request(data=str(data)))
    usable = images.usable_images(list(map(Path, read.spare_images)), read)[0]
    assert [file.stem for file in usable] == [f"frame_{number:04d}" for number in range(1, 2 * len(read.train), 2)]


def test_a_poor_teacher_labels_nothing(world, photos, run, strong, monkeypatch, capsys):
    monkeypatch.setattr(strong, "card", replace(strong.card, scores={"operating_point": {"f1": 0.2}}))
    assert train_tiny(world / "few", run, unlabelled=photos, epochs=1).steps == 1
    assert "too poor to learn from" in capsys.readouterr().err


def test_a_teacher_that_finds_nothing_leaves_the_labelled_data(world, photos, run, monkeypatch, capsys):
    monkeypatch.setattr(labels, "as_labels", lambda *_: Instances.empty())
    assert train_tiny(world / "few", run, unlabelled=photos, epochs=1).steps == 1
    assert "add no image" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("nowhere", {}, "does not exist"),
        ("empty", {}, "holds no images"),
        ("broken", {}, "none of its unlabelled images can be read"),
        ("copies", {}, "only images that the labelled data has too"),
        ("photos", {"task": "track"}, "labels no tracks"),
        ("photos", {"model": "quik"}, "quik"),
    ],
)
def test_bad_input_is_refused_before_any_training(world, photos, run, tmp_path, source, options, message):
    (tmp_path / "empty").mkdir()
    (tmp_path / "broken").mkdir()
    (tmp_path / "broken" / "photo.jpg").write_bytes(b"no image")
    shutil.copytree(world / "few" / "images", tmp_path / "copies")
    with pytest.raises(InputError, match=message):
        train_tiny(world / "few", run, unlabelled=tmp_path / source, **options)
    assert not run.exists()


def test_a_run_that_began_with_no_teacher_cannot_resume_with_one(world, photos):
    with pytest.raises(InputError, match="--unlabelled was left out"):
        resume_tiny(world / "strong", unlabelled=photos)
