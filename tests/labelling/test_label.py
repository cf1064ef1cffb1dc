"""The networks are checked against transformers. Here a stand-in with known scores takes each one's place."""

import json
import shutil
from dataclasses import replace

import cv2
import numpy as np
import pytest
from filelock import FileLock

import foveal
from foveal.cli.main import main
from foveal.core.errors import FovealError, InputError
from foveal.core.instances import Instances
from foveal.geometry import MASKS
from foveal.labelling.masking.running import masks_for
from foveal.labelling.masking.views import views_of
from foveal.labelling.naming import calibration, running
from foveal.labelling.naming.candidates import Candidates
from foveal.labelling.naming.names import parse_classes
from foveal.labelling.photos import find_photos
from foveal.labels.reading import read_dataset
from foveal.labels.sets import read_sets
from foveal.labels.writing import write_dataset
from foveal.models import sam
from foveal.models.owlvit.zero_shot import Patches
from tests.label_sets import make
from tests.labelling.networks import FAINT, SQUARES, Detector, Segmenter
from tests.tiny import Tiny, train_tiny

CLASSES = ["red-square", "leaf=green square"]


@pytest.fixture(autouse=True)
def stand_ins(monkeypatch):
    monkeypatch.setattr(running, "ZeroShot", Detector)
    monkeypatch.setattr(sam, "Sam", Segmenter)
    Detector.looks = Segmenter.looks = 0


@pytest.fixture
def photos(tmp_path):
    (folder := tmp_path / "photos").mkdir()
    for number, name in enumerate("abcdef"):
        image = np.random.default_rng(number).integers(0, 60, (64, 80, 3), np.uint8)
        for channel, (left, top, right, bottom) in zip((2, 1), SQUARES.values(), strict=True):
            image[top:bottom, left:right, channel] = 255
        cv2.imwrite(str(folder / f"{name}.png"), image)
    return folder


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def contents(folder):
    return {file.relative_to(folder): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def test_each_class_gets_its_own_threshold_and_doubt_becomes_an_ignore_region(photos, out, capsys):
    before = contents(photos)
    assert main(["label", str(photos), "--classes", *CLASSES, "zebra", "--out", str(out), "--json"]) == 0
    printed = capsys.readouterr()
    assert json.loads(printed.out)["thresholds"] == {"red-square": 0.2, "leaf": 0.02, "zebra": None}
    assert printed.err.count("found nothing that can be trusted") == 1
    assert "'zebra' found nothing" in printed.err
    dataset = read_dataset(out)
    assert dataset.class_map.names == ("red-square", "leaf")
    for objects in dataset.splits["all"].labels():
        rows = set(zip(objects.names, map(tuple, objects.boxes), objects.crowd, strict=True))
        red, green = SQUARES.values()
        assert rows == {("red-square", red, False), ("leaf", green, False), ("red-square", FAINT, True)}
    assert json.loads((out / "annotations/all.json").read_text())["info"]["description"].startswith("Model-labelled")
    assert contents(photos) == before


@pytest.mark.parametrize("to", ["coco", "yolo", "voc", "labelme", "cvat"])
def test_every_format_says_what_made_it_and_its_sheet_is_not_data(photos, out, to, capsys):
    assert main(["label", str(photos), "--classes", *CLASSES, "--out", str(out), "--to", to]) == 0
    assert "Model-labelled" in capsys.readouterr().out
    assert json.loads((out / "model-labelled.json").read_text())["models"][0]["source"] == "google/owlvit-base-patch32"
    assert cv2.imread(str(out / "foveal-sheet.jpg")).shape[1] > 6 * 300
    dataset = read_dataset(out)
    assert not [finding for finding in dataset.findings if "sheet" in str(finding) or "model-lab" in str(finding)]
    assert sum(int((~split.crowd).sum()) for split in dataset.splits.values()) == 12
    assert len(find_photos(out).names) == 6


def test_the_result_trains_and_a_set_among_the_photos_is_not_labelled_again(photos, run):
    labelled = foveal.label(photos, classes=CLASSES, out=photos / "first")
    assert foveal.label(photos, classes=CLASSES, out=photos / "second").images == labelled.images == 6
    assert train_tiny(labelled, run, model=Tiny(2), epochs=2, val="none").model.exists()


@pytest.mark.parametrize("with_masks_later", [False, True])
def test_a_persons_corrections_replace_the_labels_from_names_in_either_order(photos, tmp_path, with_masks_later):
    labelled = foveal.label(photos, classes=["red square"], out=tmp_path / "names")
    if with_masks_later:
        labelled = foveal.label(labelled, masks=True, out=tmp_path / "masks")
        assert "boxes from class names" in labelled.description
    corrected = make(tmp_path / "corrected", {"classes.txt": "red square", "labels/b.txt": "0 0.5 0.5 0.5 0.5"})
    (corrected / "images").mkdir()
    shutil.copy(photos / "b.png", corrected / "images")
    for sets in ([labelled, corrected], [corrected, labelled]):
        (split,) = read_sets(sets, read_dataset).splits.values()
        boxes = {split.path(image).stem: split.objects(image).boxes.tolist() for image in range(len(split))}
        assert (len(split), len(boxes["a"]), boxes["b"]) == (6, 2, [[20, 16, 60, 48]])


def test_a_file_is_taken_by_its_name_or_refused_for_what_it_is(photos):
    assert find_photos((photos / "a.png").rename(photos / "a [1].png")) == (photos, ["a [1].png"])
    (photos / "clip.mp4").touch()
    with pytest.raises(InputError, match=r"clip\.mp4: is not an image"):
        find_photos(photos / "clip.mp4")


def test_names_that_find_nothing_write_nothing_and_a_score_needs_no_second_pass(photos, out):
    with pytest.raises(InputError, match="no name found anything"):
        foveal.label(photos, classes=["zebra"], out=out)
    assert [path.name for path in out.iterdir()] == [".foveal-unfinished"]
    assert foveal.label(photos, classes=["zebra"], score=0.03, out=out).classes["zebra"].objects == 6
    assert Detector.looks == 6


def test_two_names_for_one_thing_are_pointed_out(photos, out, capsys):
    foveal.label(photos, classes=[*CLASSES, "block"], out=out)
    warnings = [line for line in capsys.readouterr().err.splitlines() if "tell the two apart" in line]
    assert len(warnings) == 1
    assert "6 of the 6 boxes of 'red-square' are labelled 'block' too" in warnings[0]


@pytest.mark.parametrize(("network", "method"), [(Detector, "patches"), (Segmenter, "mask_logits")])
def test_a_stopped_command_goes_on_and_ends_as_a_whole_one(photos, out, tmp_path, monkeypatch, network, method):
    options, work = {"classes": CLASSES, "masks": True}, getattr(network, method)

    def stop_at_the_fourth(*arguments):
        if network.looks == 3:
            raise KeyboardInterrupt
        return work(*arguments)

    with monkeypatch.context() as patch, pytest.raises(FovealError, match="same command again"):
        patch.setattr(network, method, stop_at_the_fourth)
        foveal.label(photos, out=out, **options)
    for journal in out.glob("*/*.jsonl"):
        journal.write_bytes(journal.read_bytes() + b'{"file": "cut sh')
    (out / ".foveal-unfinished/set/images").mkdir(parents=True)
    foveal.label(moved := photos.rename(tmp_path / "moved"), out=out, **options)
    assert Detector.looks == Segmenter.looks == 6
    foveal.label(moved, out=tmp_path / "whole", **options)
    assert contents(out) == contents(tmp_path / "whole")


def test_work_is_not_taken_over_for_other_names_or_a_changed_image(photos, out):
    for classes in (["zebra"], ["okapi"]):
        with pytest.raises(InputError):
            foveal.label(photos, classes=classes, out=out)
    cv2.imwrite(str(photos / "a.png"), np.zeros((70, 90, 3), np.uint8))
    foveal.label(photos, classes=["okapi"], score=0.03, out=out)
    assert Detector.looks == 13
    assert read_dataset(out).splits["all"].size(0) == (70, 90)


def test_unreadable_files_are_skipped_and_namesakes_kept(photos, out):
    (photos / "broken.jpg").write_bytes(b"\xff\xd8 not a picture")
    (photos / "more").mkdir()
    shutil.copy(photos / "b.png", photos / "more" / "a.png")
    labelled = foveal.label(photos, classes=CLASSES, out=out)
    assert labelled.skipped == [str(photos / "broken.jpg")]
    assert len(read_dataset(out).splits["all"]) == labelled.images == 7


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "needs --classes or --masks"),
        ({"masks": True}, "holds 6 images but no labels"),
        ({"masks": True, "score": 0.2}, "--score is for --classes"),
        ({"classes": ["cat"], "masks": True, "to": "voc"}, "voc has no place for masks"),
        ({"classes": ["cat"], "to": "cocoa"}, "Did you mean 'coco'"),
        ({"classes": ["cat"], "format": "yolo"}, "--format is for reading labels"),
        ({"classes": ["cat"], "score": 2}, "between 0 and 1"),
        ({"classes": ["class_0"]}, "does not say what to look for"),
        ({"classes": ["Hard-hat", "hard_hat"]}, "are the same"),
        ({"classes": ["=cat"]}, "is not a class's name"),
        ({"classes": [" "]}, "names no class"),
        ({"classes": [1]}, "cannot be"),
    ],
)
def test_bad_options_are_refused_before_any_work(photos, out, options, message):
    with pytest.raises(InputError, match=message):
        foveal.label(photos, out=out, **options)
    assert not out.exists()
    assert Detector.looks == 0


def test_a_folder_in_use_is_left_alone(photos, out):
    before = contents(photos)
    with pytest.raises(InputError, match="never overwrites"):
        foveal.label(photos, classes=CLASSES, out=photos)
    assert contents(photos) == before
    (unfinished := out / ".foveal-unfinished").mkdir(parents=True)
    with FileLock(unfinished / "lock"), pytest.raises(InputError, match="another process"):
        foveal.label(photos, classes=CLASSES, out=out)
    assert unfinished.exists()


@pytest.mark.parametrize("given", [["car", "RBC=red cell"], "car, RBC = red cell", ["car,", "RBC=Red\xa0cell"]])
def test_classes_as_they_are_typed(given):
    assert parse_classes(given) == {"car": "car", "RBC": "red cell"}


def candidates(scores, embeddings):
    boxes = np.arange(len(scores))[:, None] * 20.0 + [0, 0, 10, 10]
    return Candidates.of("", (200, 200), Patches(boxes, np.c_[scores, np.zeros(len(scores))], np.array(embeddings)), 1)


def test_a_box_that_looks_like_the_best_ones_takes_the_score_of_one_that_does_not():
    alike, other = [1.0, 0], [0, 1.0]
    found = [candidates([0.8, 0.001], [alike, other]), candidates([0.3, 0.1], [other, alike])]
    first, second = calibration.reranked(found, calibration.peaks(found, 1))
    assert [*first.scores, *second.scores] == pytest.approx([0.8, 0.1, 0.3])


def test_a_rare_class_keeps_most_of_its_peak_among_many_images_without_it():
    found = [candidates([score], [[1.0]]) for score in [0.6] * 3 + [0.02] * 500]
    assert calibration.peaks(found, 1) == pytest.approx([0.51], abs=0.01)  # The plain mean is 0.023.


def test_a_part_of_an_object_is_dropped_but_not_an_object_of_another_class_within_it():
    boxes = np.array([[0, 0, 100, 100], [10, 10, 40, 40], [10, 10, 40, 40], [90, 0, 190, 100]])
    found = Instances(boxes, np.array([0, 0, 1, 0]), np.array([0.9, 0.8, 0.7, 0.6]))
    assert calibration.as_labels(found, np.array([0.5, 0.5])).scores == pytest.approx([0.9, 0.7, 0.6])


def test_a_large_object_does_not_give_way_to_a_better_one_that_is_seen_within_its_box():
    found = Instances(np.array([[10, 10, 40, 40], [0, 0, 100, 100]]), np.array([0, 0]), np.array([0.9, 0.6]))
    assert len(calibration.as_labels(found, np.array([0.5]))) == 2


def test_a_few_outstanding_boxes_do_not_lift_the_threshold_over_the_usual_ones():
    found = [candidates([score], [[1.0]]) for score in [0.5] * 2 + [0.07] * 200]
    assert calibration.thresholds_for(calibration.peaks(found, 1), 0.03) < 0.07


def test_masks_are_added_and_all_else_is_kept(tiny_scenes, out, tmp_path):
    whole, splits = read_dataset(tiny_scenes), {}
    for name, split in whole.splits.items():
        rows = np.arange(len(split.boxes))
        store = replace(split.masks, ring_spans=split.masks.ring_spans * (rows % 2)[:, None])
        store = replace(store, run_spans=store.run_spans * (rows % 2)[:, None])
        splits[name] = replace(split, masks=store, crowd=rows == 0, image_ids=[7 * n + 3 for n in range(len(split))])
    write_dataset(replace(whole, splits=splits), tmp_path / "boxes", "coco")
    given = read_dataset(tmp_path / "boxes")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Segmenter, "mask_logits", lambda self, image, boxes: np.ones((len(boxes), 8, 8), np.float32))
        foveal.label(tmp_path / "boxes", masks=True, out=out)
    result = read_dataset(out)
    assert (result.class_map, list(result.splits)) == (given.class_map, list(given.splits))
    for before, after in zip(given.splits.values(), result.splits.values(), strict=True):
        assert after.image_ids == before.image_ids
        assert all(np.array_equal(getattr(after, key), getattr(before, key)) for key in ("boxes", "classes", "crowd"))
        assert list(after.masks.contents())[1::2] == list(before.masks.contents())[1::2]
        assert after.present(MASKS).tolist() == (~after.crowd).tolist()
        masks = np.concatenate([objects.masks for objects in after.labels()])[2::2]
        assert np.abs([mask.box() for mask in masks] - after.boxes[2::2]).max() <= 0.5
        assert after.areas[2::2].tolist() == [mask.area() for mask in masks]
    with pytest.raises(InputError, match="has a mask for every object already"):
        foveal.label(tiny_scenes, masks=True, out=tmp_path / "again")


def test_a_box_in_which_nothing_is_found_stays_a_box(photos, out, capsys):
    counts = foveal.label(photos, classes=["red square"], score=0.1, masks=True, out=out).classes["red square"]
    assert (counts.objects, counts.masks) == (12, 6)
    assert "No mask was found for 6 boxes" in capsys.readouterr().err


def test_small_objects_in_a_large_image_get_their_masks_from_crops():
    image, centres = np.zeros((3000, 4000, 3), np.uint8), [(12, 12), (60, 50), (1700, 1500), (3988, 2988)]
    for centre in centres:
        cv2.circle(image, centre, 10, (255, 255, 255), -1)
    boxes, segmenter = np.tile(centres, 2) + np.array([-10.0, -10, 11, 11]), Segmenter()
    segmenter.side = 1024
    masks = masks_for(segmenter, image, boxes)
    assert np.abs([mask.box() for mask in masks] - boxes).max() <= 2
    assert [mask.area() for mask in masks] == pytest.approx([np.pi * 100] * 4, rel=0.1)
    assert Segmenter.looks == 3


@pytest.mark.parametrize("seed", range(20))
def test_every_box_lies_in_one_view_which_lies_in_the_image(seed):
    rng = np.random.default_rng(seed)
    height, width = rng.integers(50, 6000, 2).tolist()
    sides = (np.array([width, height]) * rng.uniform(0.05, 1, (30, 2)) ** 3).clip(min=0.5)
    corners = rng.uniform(size=(30, 2)) * ([width, height] - sides)
    views = list(views_of(boxes := np.hstack([corners, corners + sides]), (height, width), 1024))
    assert sorted(row for _, rows in views for row in rows) == list(range(30))
    for (left, top, right, bottom), rows in views:
        assert 0 <= left < right <= width and 0 <= top < bottom <= height
        assert (boxes[rows, :2] >= (left, top)).all() and (boxes[rows, 2:] <= (right, bottom)).all()
    assert len(views) == 1 or max(height, width) >= 1536
