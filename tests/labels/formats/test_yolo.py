from operator import attrgetter

import numpy as np
import pytest
import yaml

import foveal
from foveal.geometry import MASKS
from foveal.labels.reading import read_dataset
from tests.label_sets import IMAGE, codes, keypoints, make, names, objects, read, refusal, rotated

ROW, CAT = "1 0.25 0.5 0.3 0.5\n", ("big cat", 10, 20, 40, 60)


def one_image(rows):
    return {"classes.txt": "dog\nbig cat\n", "labels/a.txt": rows, "images/a.jpg": IMAGE}


@pytest.mark.parametrize(
    "row",
    [
        "1,0.25,0.5,0.3,0.5",
        "1, 0.25, 0.5, 0.3, 0.5,,",
        "1 0,25 0,5 0,3 0,5",
        "1;0,25;0,5;0,3;0,5",
        '"1","0,25","0,5","0,3","0,5"',
        "class x_center y_center width height\n1.0 0.25 0.5 0.3 0.5",
        "big cat 0.25 0.5 0.3 0.5",
        "1 25 40 30 40",
        "1 10 20 40 20 40 60",
        "1 0.25 0.5 0.3 0.5 0.87",
        "1 0.25 0.5 0.3 0.5 12",
    ],
)
def test_unusual_rows_are_read_with_a_warning(tmp_path, row):
    dataset = read(tmp_path, one_image(row))
    assert objects(dataset) == [CAT] and "rows-reinterpreted" in codes(dataset)


def test_boxes_and_polygons_may_be_mixed(tmp_path):
    dataset = read(tmp_path, one_image(ROW + "0 0.1 0.1 0.5 0.1 0.5 0.6"))
    assert objects(dataset) == [CAT, ("dog", 10, 8, 50, 48)]
    box, triangle = dataset.splits["all"].objects(0).masks
    assert box is None and triangle.rings[0].round(3).tolist() == [[10, 8], [50, 8], [50, 48]]
    assert dataset.splits["all"].areas.tolist() == pytest.approx([1200, 800]) and "mask-missing" in codes(dataset)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("1,0,25,0,5,0,3,0,5", "commas seem to part both"),
        ("1 20 25 30 40", "centres and sizes or corners"),
        ("1 2 2 90 70", "not a centre and size within the image"),
        ("1 0.2 0.5 7 0.5", "too large for a fraction"),
        ("1 0.25 0.5 0.3", "followed by 3 numbers"),
        ("2 0.25 0.5 0.3 0.5", "class 2 has no name"),
        ("bigcat 0.25 0.5 0.3 0.5", "Did you mean 'big cat'"),
        ("1 0.25 n/a 0.3 0.5", "'n/a' is not a usable number"),
        ("class x1 y1 x2 y2\n" + ROW, "the header has 'x1'"),
    ],
)
def test_ambiguous_rows_stop_with_their_cause_and_line(tmp_path, row, cause):
    message = refusal(tmp_path, one_image("\n" + row))
    assert cause in message and "a.txt, line 2" in message


@pytest.mark.parametrize(
    "source",
    [
        {"data.yaml": "names: [no, big cat]"},
        {"mine.yml": "names:\n  1: big cat\n  0: no"},
        {"obj.names": "no\nbig cat\n"},
        {"labels/classes.txt": "no\nbig cat"},
        {"notes.json": {"categories": [{"id": 1, "name": "big cat"}, {"id": 0, "name": "no"}]}},
    ],
)
def test_names_come_from_any_source_in_the_order_of_their_keys(tmp_path, source):
    dataset = read(tmp_path, {"labels/a.txt": ROW, "images/a.jpg": IMAGE, **source})
    assert (dataset.class_map.names, objects(dataset)) == (("no", "big cat"), [CAT])


def test_conflicting_and_missing_names_are_flagged(tmp_path):
    assert "class-names-missing" in codes(read(tmp_path, {"a.txt": ROW, "a.jpg": IMAGE}))
    dataset = read(tmp_path, {"data.yaml": "names: [a, b]", "classes.txt": "b\na"})
    assert dataset.class_map.names == ("a", "b") and "class-names-conflict" in codes(dataset)


@pytest.mark.parametrize(
    "layout",
    [
        {"data.yaml": "train: ../one/images\nval: ../two/images\ntest:"},
        {"data.yaml": "path: C:\\sets\\pets\ntrain: [one\\images]\nval: /content/pets/two/images"},
        {"data.yaml": "train: x.txt\nval: y.txt", "x.txt": "./one/images/a.jpg", "y.txt": "two/images/b.jpg"},
        {"autosplit_train.txt": "./one/images/a.jpg\n", "autosplit_val.txt": "./two/images/b.jpg\n"},
        {"train.txt": "data/one/images/a.jpg\n", "valid.txt": "data/two/images/b.jpg\n"},
    ],
)
def test_splits_are_resolved_within_the_set(tmp_path, layout):
    files = {"one/labels/a.txt": ROW, "one/images/a.jpg": IMAGE, "two/labels/b.txt": ROW, "two/images/b.jpg": IMAGE}
    assert names(read(tmp_path, files | layout)) == {"train": ["a.jpg"], "val": ["b.jpg"]}
    if "data.yaml" in layout:
        assert names(read_dataset(tmp_path / "data.yaml")) == {"train": ["a.jpg"], "val": ["b.jpg"]}


def test_val_that_repeats_train_is_no_validation(tmp_path):
    dataset = read(tmp_path, one_image(ROW) | {"data.yaml": "train: images\nval: images"})
    assert list(dataset.splits) == ["all"] and "no-validation" in codes(dataset)
    with_orphan = read(tmp_path, {"labels/gone.txt": ROW}, require_images=False, require_sizes=False)
    assert names(with_orphan) == {"all": ["a.jpg", "gone"]}


def test_an_image_with_no_label_file_is_background_unless_its_whole_split_has_none(tmp_path):
    files = {"labels/train/a.txt": ROW, "data.yaml": "train: images/train\ntest: images/test\nnames: [a, b]"}
    dataset = read(
        tmp_path, files | dict.fromkeys(["images/train/a.jpg", "images/train/b.jpg", "images/test/c.jpg"], IMAGE)
    )
    assert names(dataset) == {"train": ["a.jpg", "b.jpg"]} and codes(dataset).count("image-unlabelled") == 2


def test_labels_whose_image_is_missing_do_not_take_another_splits(tmp_path):
    files = dict.fromkeys(["train/labels/a.txt", "train/labels/b.txt", "val/labels/c.txt"], ROW)
    dataset = read(
        tmp_path, files | dict.fromkeys(["train/images/a.jpg", "val/images/b.jpg", "val/images/c.jpg"], IMAGE)
    )
    assert names(dataset) == {"train": ["a.jpg"], "val": ["c.jpg", "b.jpg"]} and len(objects(dataset, "val")) == 1


def test_fractions_of_a_missing_image_are_not_passed_off_as_pixels(tmp_path):
    assert "is not in the labels" in refusal(tmp_path, {"labels/a.txt": ROW}, require_images=False)


@pytest.mark.parametrize("stem", ["license_plate_1", "readme-sign", "labels", "a.jpg", "a "])
def test_a_label_file_belongs_to_the_image_of_its_name_whatever_that_is(tmp_path, stem):
    files = {"classes.txt": "dog\nbig cat", "LICENSE.txt": "MIT", f"{stem}.txt": ROW, f"{stem}.jpg": IMAGE}
    dataset = read(tmp_path, files)
    assert (objects(dataset), codes(dataset)) == ([CAT], ["class-unused"])


def test_keypoints_are_not_taken_for_a_polygon(tmp_path):
    dataset = read(tmp_path, one_image("1 0.25 0.5 0.3 0.5 0.2 0.3 2 0 0 0"))
    assert objects(dataset) == [CAT] and keypoints(dataset) == [{"1": (20, 24, 2)}]


def test_a_trainers_own_yaml_files_do_not_name_the_classes(tmp_path):
    files = {"sets/pets/labels/a.txt": ROW, "sets/pets/images/a.jpg": IMAGE}
    files |= {"data/coco.yaml": "names: [person, bicycle]", "data/pets.yaml": "names: [dog, big cat]"}
    assert "Name the one to use" in refusal(tmp_path, files)
    dataset = read(tmp_path, {"sets/pets/data.yaml": "names: [dog, big cat]"})
    assert (objects(dataset), codes(dataset)) == ([CAT], ["class-unused"])


def test_a_yaml_file_is_read_as_deep_as_its_folder(tmp_path):
    files = {"data.yaml": "train: images/train\nnames: [a, b]"}
    for path in ("train/a", "train/site/day/b"):
        files |= {f"images/{path}.jpg": IMAGE, f"labels/{path}.txt": ROW}
    assert names(read_dataset(make(tmp_path, files) / "data.yaml")) == {"train": ["a.jpg", "b.jpg"]}


def has_masks(dataset):
    return MASKS in dataset.splits["all"].geometries


@pytest.mark.parametrize("ids", [(1, 2), (1, 1), (3, 250)])
@pytest.mark.parametrize("order", ["{0} {1}", "{1} {0}"])
def test_a_score_and_a_track_id_are_not_a_point(tmp_path, ids, order):
    first, second = map(order.format, (0.91, 0.8), ids)
    dataset = read(tmp_path, one_image(f"1 0.25 0.5 0.3 0.5 {first}\n0 0.1 0.1 0.1 0.1 {second}"))
    split = dataset.splits["all"]
    assert objects(dataset) == [CAT, ("dog", 5, 4, 15, 12)] and not has_masks(dataset)
    assert (split.scores.tolist(), tuple(split.track_ids)) == (pytest.approx([0.91, 0.8]), ids)


def test_a_polygon_may_end_in_a_score_and_a_track_id(tmp_path):
    dataset = read(tmp_path, one_image("1 0.1 0.25 0.4 0.25 0.4 0.75 0.9 7"))
    assert objects(dataset) == [CAT] and has_masks(dataset) and dataset.splits["all"].track_ids.tolist() == [7]


@pytest.mark.parametrize(
    "points",
    [
        ("0.2 0.3 2 0.3 0.6 1", "0.75 0.8 1 0 0 0"),
        ("0.2 0.3 1 0.3 0.6 1", "0 0 0 0 0 0"),
        ("0.2 0.3 0.97 0.3 0.6 0.41", "0.75 0.8 0.88 0.85 0.85 0.6"),
        ("0.2 0.3 0.3 0.6", "0.75 0.8 0.85 0.85"),
        ("0.2 0.3 0.3 0.6 0.25 0.7", "0.75 0.8 0 0 0.85 0.85"),
        ("0.2 0.3", "0.85 0.85"),
    ],
)
@pytest.mark.parametrize("config", [{}, {"data.yaml": "kpt_shape: [2, 3]"}])
def test_pose_rows_give_their_boxes(tmp_path, points, config):
    dataset = read(tmp_path, one_image("1 0.25 0.5 0.3 0.5 {}\n0 0.8 0.8 0.2 0.2 {}".format(*points)) | config)
    assert objects(dataset) == [CAT, ("dog", 70, 56, 90, 72)]
    assert not has_masks(dataset) and (config or keypoints(dataset)[0]["1"][:2] == (20, 24))


def test_oriented_boxes_are_told_even_if_clipped(tmp_path):
    rows = "1 0.1 0.375 0.2 0.25 0.4 0.5 0.3 0.625\n0 0 0.25 0.1 0.125 0.3 0.375 0.12 0.6"
    dataset = read(tmp_path, one_image(rows))
    assert objects(dataset) == [("big cat", 10, 20, 40, 50), ("dog", 0, 10, 30, 48)]
    assert not has_masks(dataset) and all(box[4] for box in rotated(dataset))


@pytest.mark.parametrize(
    "rows",
    [
        "1 0.3 0.2 0.5 0.2 0.7 0.7 0.1 0.7",
        "1 0.3 0.2 0.7 0.2 0.5 0.7 0.1 0.7",
        "1 0.1 0.2 0.4 0.2 0.4 0.7 0.1 0.7\n1 0.3 0.2 0.5 0.2 0.7 0.7 0.1 0.7",
        "1 0.2 0.5 0.6 0.5 0.4 1",
    ],
    ids=["trapezium", "parallelogram", "a rectangle among others", "a triangle on the edge"],
)
def test_polygons_of_few_points_stay_polygons(tmp_path, rows):
    assert has_masks(read(tmp_path, one_image(rows)))


@pytest.mark.parametrize("corners", [3, 4, 5, 8, 20])
@pytest.mark.parametrize("radius", [0.05, 0.15, 0.3])
def test_polygons_of_one_length_are_not_taken_for_poses(tmp_path, corners, radius):
    rng, rows = np.random.default_rng(corners), []
    for _ in range(4):
        angles = (np.arange(corners) + rng.uniform(0, 0.6, corners)) * 2 * np.pi / corners + rng.uniform(0, 7)
        ring = rng.uniform(0.35, 0.65, 2) + radius * np.stack([np.cos(angles), np.sin(angles)], axis=1)
        rows.append("1 " + " ".join(f"{value:.5f}" for value in ring.ravel()))
    assert has_masks(read(tmp_path, one_image("\n".join(rows))))


@pytest.mark.parametrize(
    "listed",
    [
        "\n  0:dog\n  1:big cat",
        "\n  0: dog\n  1:big cat",
        "\n  -dog\n  -big cat",
        "[dog, big cat]",
        " {0:dog, 1:big cat}",
    ],
)
def test_yaml_typed_without_spaces(tmp_path, listed):
    files = {"data.yaml": f"train:images\nnames:{listed}", "labels/a.txt": ROW, "images/a.jpg": IMAGE}
    assert objects(read(tmp_path, files), "train") == [CAT]


def test_splits_that_link_to_one_folder_are_parted_by_their_labels(tmp_path):
    files = {"set/labels/train/a.txt": ROW, "set/labels/val/b.txt": ROW, "photos/a.jpg": IMAGE, "photos/b.jpg": IMAGE}
    make(tmp_path, files | {"set/data.yaml": "train: images/train\nval: images/val", "set/images/.keep": ""})
    for split in ("train", "val"):
        (tmp_path / "set/images" / split).symlink_to(tmp_path / "photos")
    dataset = read_dataset(tmp_path / "set")
    assert names(dataset) == {"train": ["a.jpg"], "val": ["b.jpg"]} and codes(dataset) == ["class-names-missing"]


def test_a_yaml_file_picks_one_of_two_label_sets_for_the_same_images(tmp_path):
    files = {"images/train/a.jpg": IMAGE, "fine/labels/train/a.txt": ROW, "coarse/labels/train/a.txt": "7 .5 .5 1 1"}
    make(tmp_path, files | {"fine.yaml": "path: fine\ntrain: images/train\nnames: [dog, big cat]"})
    for name in ("coarse", "fine"):
        (tmp_path / name / "images").symlink_to(tmp_path / "images")
    dataset = read_dataset(tmp_path / "fine.yaml")
    assert (names(dataset), objects(dataset)) == ({"train": ["a.jpg"]}, [CAT])


def test_a_set_with_no_splits_is_written_with_a_hold_out_and_read_back_whole(tmp_path):
    stems = ("ant", "bee", "cow", "doe", "elk", "fox")
    dataset = read(
        tmp_path / "in",
        {f"{stem}.{kind}": content for stem in stems for kind, content in (("txt", ROW), ("jpg", IMAGE))},
    )
    foveal.convert(tmp_path / "in", out := tmp_path / "out", to="yolo")
    config = yaml.safe_load((out / "data.yaml").read_text())
    train, val = ((out / config[name]).read_text().split() for name in ("train", "val"))
    assert train and val and sorted(out / path for path in train + val) == sorted(out.glob("images/*/*"))
    assert names(read_dataset(out)) == names(dataset)


@pytest.mark.parametrize("row", ["0 0.25 nan 0.3 0.5", "0 0.1 0.1 0.5 inf 0.5 0.6"])
def test_a_row_with_nan_is_dropped_and_counted(tmp_path, row):
    dataset = read(tmp_path, one_image(ROW + row))
    assert objects(dataset) == [CAT] and codes(dataset).count("box-invalid") == 1


@pytest.mark.parametrize(("first", "second"), [("one/", "two/"), ("", "more/")])
@pytest.mark.parametrize(
    ("listed", "labels", "images"),
    [
        ("classes.txt", "labels", "images"),
        ("obj.names", "obj_train_data", "obj_train_data"),
        ("x/classes.txt", "x", "x"),
    ],
)
def test_each_export_in_a_folder_has_its_own_classes(tmp_path, first, second, listed, labels, images):
    files = {first + listed: "dog\nbig cat", second + listed: "big cat\nbird"}
    for home in (first, second):
        files |= {f"{home}{labels}/a.txt": ROW, f"{home}{images}/a.jpg": IMAGE}
    dataset = read(tmp_path, files)
    assert sorted(objects(dataset)) == [CAT, ("bird", *CAT[1:])]
    assert sorted(dataset.class_map.names) == ["big cat", "bird", "dog"]


def roboflow(home, classes, train, val):
    files = {f"{home}data.yaml": f"train: ../train/images\nval: ../valid/images\nnames: [{classes}]"}
    for split, stem in (("train", train), ("valid", val)):
        files |= {f"{home}{split}/labels/{stem}.txt": ROW, f"{home}{split}/images/{stem}.jpg": IMAGE}
    return files


@pytest.mark.parametrize("first", ["", "one/"])
@pytest.mark.parametrize("name", ["big cat", "bird"])
def test_each_export_has_its_own_yaml_file(tmp_path, first, name):
    dataset = read(tmp_path, roboflow(first, "dog, big cat", "a", "b") | roboflow("z/", f"dog, {name}", "c", "d"))
    assert names(dataset) == {"train": ["a.jpg", "c.jpg"], "val": ["b.jpg", "d.jpg"]}
    assert objects(dataset, "train") == objects(dataset, "val") == [CAT, (name, *CAT[1:])]


def test_an_export_with_no_splits_trains_beside_one_with_splits(tmp_path):
    files = roboflow("", "dog, big cat", "a", "b") | {"z/classes.txt": "ant\nbird", "z/c.txt": ROW, "z/c.jpg": IMAGE}
    assert objects(read(tmp_path, files), "train") == [CAT, ("bird", *CAT[1:])]
    assert names(read_dataset(tmp_path / "data.yaml")) == {"train": ["a.jpg"], "val": ["b.jpg"]}


def test_a_yaml_file_overrules_the_list_that_a_tool_left_in_its_splits(tmp_path):
    dataset = read(tmp_path, roboflow("", "dog, big cat", "a", "b") | {"train/labels/classes.txt": "Hund\nKatze"})
    assert (objects(dataset), codes(dataset)) == ([CAT], ["class-names-conflict", "class-unused"])


def test_labels_with_no_list_between_two_that_disagree_are_refused(tmp_path):
    files = {f"{home}/a.{kind}": content for home in "xyz" for kind, content in (("txt", ROW), ("jpg", IMAGE))}
    assert "disagree" in refusal(tmp_path, files | {"x/classes.txt": "a\nb", "y/classes.txt": "b\na"})


@pytest.mark.parametrize(
    ("row", "score", "track"),
    [
        ("1 1 0.25 0.5 0.3 0.5", None, 1),
        ("1 17 0.25 0.5 0.3 0.5", None, 17),
        ("1 17 0.25 0.5 0.3 0.5 0.9", 0.9, 17),
        ("1 0.9 0.25 0.5 0.3 0.5", 0.9, None),
        ("1 0.25 0.5 0.3 0.5 0.3", 0.3, None),
    ],
)
def test_a_track_id_or_a_score_may_come_before_the_box(tmp_path, row, score, track):
    dataset = read(tmp_path, one_image(row))
    found = [
        None if column is None else column[0] for column in attrgetter("scores", "track_ids")(dataset.splits["all"])
    ]
    assert (objects(dataset), found) == ([CAT], [pytest.approx(score), track])


@pytest.mark.parametrize(("turned", "upright"), [("1.5708", "0"), ("-90", "0"), ("90.0", "179.9999")])
def test_a_box_may_end_in_an_angle(tmp_path, turned, upright):
    dataset = read(tmp_path, one_image(f"1 0.25 0.5 0.4 0.375 {turned}\n0 0.1 0.1 0.1 0.1 {upright}"))
    assert objects(dataset) == [CAT, ("dog", 5, 4, 15, 12)] and rotated(dataset)[0][:4] == (25, 40, 40, 30)


@pytest.mark.parametrize("last", ["45", "87.5"])
def test_a_last_column_that_may_be_an_angle_or_not_is_refused(tmp_path, last):
    assert "may hold angles" in refusal(tmp_path, one_image(f"1 0.25 0.5 0.3 0.5 {last}"))


def test_a_set_with_only_train_is_written_with_a_val_and_read_back_as_it_was(tmp_path):
    files = {f"train/{n}.{kind}": content for n in range(6) for kind, content in (("txt", ROW), ("jpg", IMAGE))}
    dataset = read(tmp_path / "in", files)
    foveal.convert(tmp_path / "in", out := tmp_path / "out", to="yolo")
    assert (out / yaml.safe_load((out / "data.yaml").read_text())["val"]).read_text().startswith("./images/train/")
    assert names(read_dataset(out)) == names(dataset)
