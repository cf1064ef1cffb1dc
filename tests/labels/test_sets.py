import json
from dataclasses import replace
from functools import partial

import msgspec
import numpy as np
import pytest
from PIL import Image

import foveal
from foveal.core.errors import InputError
from foveal.geometry import MASKS
from foveal.geometry.skeleton import Skeleton
from foveal.labels.merging import merge_sets
from foveal.labels.reading import read_dataset
from foveal.labels.scenes import write_scenes
from foveal.labels.sets import read_sets
from tests.label_sets import IMAGE, coco, make
from tests.scenes import write_clips

read = partial(read_sets, read=read_dataset)


def with_only(folder, *kept, ids=None):
    """The scenes' labels, of some classes alone."""
    for file in (folder / "annotations").iterdir():
        labels = json.loads(file.read_text())
        old = {category["id"]: category["name"] for category in labels["categories"] if category["name"] in kept}
        new = dict(zip(old, ids or old, strict=True))
        labels["categories"] = [{"id": new[key], "name": name} for key, name in old.items()]
        rows = [row for row in labels["annotations"] if row["category_id"] in old]
        labels["annotations"] = [row | {"category_id": new[row["category_id"]]} for row in rows]
        file.write_text(json.dumps(labels))
    return folder


def scenes(folder, counts, seed, *kept, ids=None):
    write_scenes(folder, counts, 64, seed)
    return with_only(folder, *kept, ids=ids) if kept else folder


def contents(split):
    """Each image's objects, with their masks, and its unlabelled classes."""

    def of(index):
        objects, names = split.objects(index), np.array(split.class_map.names)
        areas = [mask and mask.to_rle(*split.size(index)).area() for mask in objects.column(MASKS)]
        rows = zip(objects.names.tolist(), objects.boxes.round(1).tolist(), areas, strict=True)
        return sorted(rows, key=str), set(names[~split.labelled[index]].tolist())

    return [of(index) for index in range(len(split))]


@pytest.fixture
def two(tmp_path):
    """Their files have the same names, and their images and classes the same ids."""
    balls = scenes(tmp_path / "balls", {"train": 6, "val": 4}, 1, "ball", "box")
    return balls, scenes(tmp_path / "stars", {"train": 5, "val": 4}, 2, "box", "star", ids=(1, 2))


def test_sets_of_any_format_keep_their_objects_and_say_what_they_do_not_label(two, tmp_path):
    foveal.convert(two[1], voc := tmp_path / "voc", to="voc")
    third = scenes(tmp_path / "third", {"train": 6}, 3)
    joined = read([two[0], voc, third])
    assert (joined.format, joined.class_map.names, joined.class_map.ids) == (
        "coco+voc",
        ("ball", "box", "star"),
        (1, 2, 3),
    )
    expected = [
        (objects, unlabelled)
        for source, unlabelled in ((two[0], {"star"}), (voc, {"ball"}), (third, set()))
        for objects, _ in contents(read_dataset(source).splits["train"])
    ]
    assert contents(joined.splits["train"]) == expected


def test_coco_keeps_what_is_unlabelled_and_other_formats_report_the_loss(two, tmp_path):
    foveal.convert(two, tmp_path / "coco", to="coco")
    for name, split in read_dataset(tmp_path / "coco").splits.items():
        assert contents(split) == contents(read(two).splits[name])
    lost = [str(finding) for finding in foveal.convert(two, tmp_path / "yolo", to="yolo").findings]
    assert any("become background" in line and line.endswith(": 19") for line in lost)


def test_one_photo_in_two_sets_gets_the_labels_of_both_once(tmp_path):
    first = scenes(tmp_path / "first", {"train": 8, "val": 4}, 0, "ball", "box")
    second = scenes(tmp_path / "second", {"train": 8, "val": 4}, 0, "box", "star")
    whole = read_dataset(scenes(tmp_path / "whole", {"train": 8, "val": 4}, 0))
    for name, split in read([first, second]).splits.items():
        assert contents(split) == contents(whole.splits[name])


def test_no_training_image_is_another_sets_held_out_one(two):
    first, second = (folder / "images" for folder in two)
    (second / "train/train-0001.jpg").write_bytes((first / "val/val-0001.jpg").read_bytes())
    Image.open(first / "val/val-0002.jpg").save(second / "train/train-0002.jpg", quality=60)
    Image.open(second / "val/val-0001.jpg").transpose(Image.Transpose.FLIP_LEFT_RIGHT).save(
        first / "train/train-0006.jpg"
    )
    joined = read(two)
    numbers = [int(joined.splits["train"].path(index).stem[-1]) for index in range(len(joined.splits["train"]))]
    assert (numbers, len(joined.splits["val"])) == ([1, 2, 3, 4, 5, 3, 4, 5], 8)


def test_a_set_with_no_validation_gives_a_part_only_for_classes_that_need_one(two, tmp_path):
    same = scenes(tmp_path / "same", {"train": 15}, 4, "ball")
    other = scenes(tmp_path / "other", {"train": 15}, 5, "star")
    assert len(read([two[0], same], holds_out=True).splits["val"]) == 4
    assert len(read([two[0], other], holds_out=True).splits["val"]) == 4 + 3
    assert len(read([two[0], other]).splits["train"]) == 6 + 15


def test_a_class_that_is_listed_but_has_no_objects_is_not_labelled(two):
    for file in (two[0] / "annotations").iterdir():
        labels = json.loads(file.read_text())
        file.write_text(json.dumps(labels | {"categories": [*labels["categories"], {"id": 3, "name": "star"}]}))
    assert contents(read(two).splits["train"])[0][1] == {"star"}


def test_videos_keep_their_tracks_under_distinct_names(tmp_path):
    for seed in range(2):
        write_clips(tmp_path / str(seed), {"train": 1}, 64, 3, seed)
    train = read([tmp_path / "0", tmp_path / "1"]).splits["train"]
    assert [sequence.name for sequence in train.sequences] == ["train-001", "train-001-2"]
    assert (train.sequence_indices.tolist(), train.frames.tolist()) == ([0, 0, 0, 1, 1, 1], [1, 2, 3] * 2)
    assert (train.track_ids >= 0).all()


def test_keypoints_are_joined_by_name(two):
    def with_points(folder, *names):
        dataset = read_dataset(folder)
        classes, train = msgspec.structs.replace(dataset.class_map, skeleton=Skeleton(names)), dataset.splits["train"]
        points = np.tile([[1.0, 1, 2], [5, 5, 2]], (len(train.boxes), 1, 1)).astype(np.float32)
        return replace(
            dataset, class_map=classes, splits={"train": replace(train, class_map=classes, keypoints=points)}
        )

    train = merge_sets({"a": with_points(two[0], "top", "mid"), "b": with_points(two[1], "mid", "end")}).splits["train"]
    assert train.class_map.skeleton.names == ("top", "mid", "end")
    assert train.class_map.skeleton.of_class("star").names == ("mid", "end")
    assert train.keypoints[[0, -1], :, 0].tolist() == [[1, 5, 0], [0, 1, 5]]
    for first, second, expected in (
        (("top", "low_end"), ("Low End", "Top"), [[1, 5], [5, 1]]),
        (("1", "2"), ("top", "low_end"), [[1, 5], [1, 5]]),
    ):
        train = merge_sets({"a": with_points(two[0], *first), "b": with_points(two[1], *second)}).splits["train"]
        assert train.class_map.skeleton.names == ("top", "low_end")
        assert train.keypoints[[0, -1], :, 0].tolist() == expected


def test_classes_with_no_names_cannot_be_joined(two, tmp_path):
    make(tmp_path / "bare", {"images/a.jpg": IMAGE, "labels/a.txt": "0 0.5 0.5 0.2 0.2"})
    with pytest.raises(InputError, match="only numbers"):
        read([two[0], tmp_path / "bare"])


def test_lvis_keys_decide_which_predictions_are_scored(tmp_path):
    labels = coco({"category_id": 1, "bbox": [10, 10, 20, 20]}, categories=((1, "cat"), (2, "dog"), (3, "fox")))
    labels["images"][0] |= {"neg_category_ids": [2], "not_exhaustive_category_ids": [1]}
    make(tmp_path, {"a.jpg": IMAGE, "labels.json": labels})
    boxes = [[10, 10, 30, 30], *[[50, 50, 70, 70]] * 3]
    scorable = read_dataset(tmp_path).splits["all"].scorable(0, foveal.Instances(boxes, [0, 0, 1, 2]))
    assert scorable.tolist() == [True, False, True, False]
