"""Keypoints in every format that has them."""

import json
from dataclasses import replace

import numpy as np
import pytest
from pycocotools.coco import COCO

import foveal
from foveal.core.classes import ClassMap
from foveal.core.decoding import Decoding
from foveal.core.instances import Frame, Instances
from foveal.geometry import KEYPOINTS, MASKS
from foveal.geometry.skeleton import COCO_SIGMAS, Skeleton
from foveal.labels.dataset import Split
from foveal.labels.formats import WRITERS
from foveal.labels.formats.coco import encode
from foveal.labels.reading import read_dataset
from foveal.labels.writing import write_dataset, write_predictions
from tests.label_sets import (
    IMAGE,
    coco,
    codes,
    cvat_image,
    generated,
    keypoints,
    labelme,
    make,
    objects,
    picture,
    read,
    refusal,
)

CAT = ("cat", 10, 20, 40, 60)
EARS = ["left_ear", "right_ear", "tail"]
POINTS = [15, 24, 2, 35, 24, 1, 0, 0, 0]
NAMED = {"left_ear": (15, 24, 2), "right_ear": (35, 24, 1)}
ROW = "0 0.25 0.5 0.3 0.5 0.15 0.3 2 0.35 0.3 1 0 0 0"
HOLDERS = [name for name, writer in WRITERS.items() if KEYPOINTS in writer.HOLDS.geometries]


def posed(*annotations, **category):
    labels = coco(*annotations or [{"keypoints": POINTS}])
    labels["categories"][0] |= {"keypoints": EARS} | category
    return {"labels.json": labels, "a.jpg": IMAGE}


def yolo(rows, config=""):
    return {"data.yaml": f"names: [cat]\n{config}", "labels/a.txt": rows, "images/a.jpg": IMAGE}


def point(name, x, y, group=None):
    return "point", [[x, y]], {"label": name, "group_id": group}


def with_points(dataset, seed):
    """Two kinds of class that share a point, and one with none."""
    rng, names = np.random.default_rng(seed), dataset.class_map.names
    kinds = (
        Skeleton(("nose <1>", "port", "starboard"), ((0, 1), (0, 2)), ((1, 2),), (0.02, 0.1, 0.1)),
        Skeleton(("left ö", "nose <1>", "right ö"), ((2, 0),), ((0, 2),), (0.07, 0.02, 0.07)),
        None,
    )
    skeleton = Skeleton.union((name, kinds[index % 3]) for index, name in enumerate(names))
    classes, splits = ClassMap(names, dataset.class_map.ids, skeleton), {}
    has = np.array([np.isin(range(len(skeleton)), skeleton.points_of(name)) for name in names])
    for name, split in dataset.splits.items():
        shape = (len(split.boxes), len(skeleton))
        places = rng.uniform(split.boxes[:, None, :2], split.boxes[:, None, 2:], (*shape, 2)).round(2)
        seen = (np.where(np.arange(len(skeleton)) == 0, 2, rng.integers(0, 3, shape)) * has[split.classes])[..., None]
        points = np.concatenate([places * (seen > 0), seen], axis=2, dtype=np.float32)
        splits[name] = replace(split, class_map=classes, keypoints=points).keep_objects(~split.crowd)
    return replace(dataset, class_map=classes, splits=splits)


def by_name(skeleton, field):
    return {frozenset(skeleton.names[point] for point in pair) for pair in getattr(skeleton, field)}


@pytest.mark.parametrize("format", WRITERS)
@pytest.mark.parametrize("seed", [0, 2])
def test_a_round_trip_loses_only_what_it_says(tmp_path, format, seed):
    source, holds = with_points(generated(tmp_path / "source", seed), seed), WRITERS[format].HOLDS
    said = " ".join(finding.message for finding in write_dataset(source, tmp_path / "out", format)[1])
    copy, before = read_dataset(tmp_path / "out"), source.class_map.skeleton
    assert ("keypoints, reduced" in said) == (copy.class_map.skeleton is None) == (format not in HOLDERS)
    if not (after := copy.class_map.skeleton):
        return
    assert ("masks, reduced" in said) == holds.one_geometry
    for name, split in source.splits.items():
        one, other = (replace(each, splits={name: each.splits[name]}) for each in (source, copy))
        assert sorted(zip(objects(other), map(sorted_items, keypoints(other)), strict=True)) == sorted(
            zip(objects(one), map(sorted_items, keypoints(one)), strict=True)
        )
        assert (MASKS in copy.splits[name].geometries) == (MASKS in split.geometries and not holds.one_geometry)
    assert (by_name(after, "links") == by_name(before, "links")) == ("links" not in said)
    assert (by_name(after, "pairs") == by_name(before, "pairs")) == ("pairs" not in said)
    sigmas = [dict(zip(each.names, each.oks_sigmas, strict=True)) for each in (after, before)]
    assert (sigmas[0] == sigmas[1]) == ("sigmas" not in said)
    for name in set(copy.splits["train"].labels()[0].names) if format != "labelme" else ():
        assert {after.names[at] for at in after.points_of(name)} == {before.names[at] for at in before.points_of(name)}


def sorted_items(points):
    return sorted(points.items())


def test_real_labels_are_pycocotools_and_survive_every_format(sample_data, tmp_path):
    source = read_dataset(sample_data / "glue-tubes/annotations/val.json")
    oracle = COCO(sample_data / "glue-tubes/annotations/val.json").dataset["annotations"]
    expected = np.reshape([row["keypoints"] for row in oracle], (-1, 2, 3))
    assert source.class_map.skeleton == Skeleton(("head", "tail"), ((0, 1),))
    for format in HOLDERS:
        write_dataset(source, tmp_path / format, format)
        source = read_dataset(tmp_path / format)
        np.testing.assert_allclose(source.splits["val"].keypoints, expected, atol=0.002)
        assert source.class_map.skeleton.names == ("head", "tail")


def test_coco_keeps_masks_and_points_together(tmp_path):
    files = posed({"keypoints": POINTS, "segmentation": [[10, 20, 40, 20, 40, 60]]}, skeleton=[[1, 3]])
    dataset = read(tmp_path, files)
    assert (keypoints(dataset), codes(dataset)) == ([NAMED], ["keypoint-absent"])
    assert dataset.class_map.skeleton == Skeleton(tuple(EARS), ((0, 2),), ((0, 1),))
    assert dataset.splits["all"].geometries[1:] == (MASKS, KEYPOINTS)


@pytest.mark.parametrize("given", [{}, {"keypoints": []}, {"keypoints": [0] * 9}, {"keypoints": [5, 5, 0] * 3}])
def test_a_category_with_points_that_no_object_has_is_plain(tmp_path, given):
    dataset = read(tmp_path, posed(given))
    assert (dataset.class_map, keypoints(dataset), codes(dataset)) == (ClassMap(("cat",), (1,)), None, [])


@pytest.mark.parametrize(
    "given",
    [[[15, 24, 2], [35, 24, 1], [0, 0, 0]], list(map(str, POINTS)), [*POINTS, 0, 0, 0], [*POINTS[:6], None, None, 0]],
)
def test_cocos_points_may_be_nested_quoted_padded_or_null(tmp_path, given):
    assert keypoints(read(tmp_path, posed({"keypoints": given}))) == [NAMED]


def test_splits_that_order_their_points_differently_are_matched_by_name(tmp_path):
    turned = posed({"keypoints": POINTS[3:] + POINTS[:3]}, keypoints=EARS[1:] + EARS[:1])
    parts = {"train": posed(), "val": turned}
    files = {f"{split}/{name}": own for split, each in parts.items() for name, own in each.items()}
    dataset = read(tmp_path, files)
    assert dataset.splits["val"].keypoints.tolist() == dataset.splits["train"].keypoints.tolist()
    assert dataset.class_map.skeleton.pairs == ((0, 1),)


@pytest.mark.parametrize(
    ("points", "kept", "code", "words"),
    [
        (POINTS[:6], {}, "keypoints-invalid", "has 6 numbers for keypoints, where its 3 points need 9"),
        ([*POINTS[:6], 0, 0, 2], NAMED, "keypoints-invalid", "left at 0, 0"),
        ([*POINTS[:6], None, 30, 2], NAMED, "keypoints-invalid", "not a usable number"),
        ([*POINTS[:6], 20, 30, 7], NAMED, "keypoints-invalid", "visibility"),
        ([*POINTS[:6], 90, 30, 2], NAMED | {"tail": (90, 30, 2)}, "keypoints-astray", "far outside its box"),
        ([*POINTS[:6], -5, 30, 1], NAMED | {"tail": (-5, 30, 1)}, "keypoints-astray", "outside the image"),
        ([], {}, "keypoints-missing", "1 of 2 objects"),
    ],
)
def test_faulty_points_are_named_and_never_cost_the_box(tmp_path, points, kept, code, words):
    dataset = read(tmp_path, posed({"keypoints": points}, {"keypoints": [20, 30, 2] * 3}))
    assert (objects(dataset), keypoints(dataset)[0]) == ([CAT, CAT], kept)
    assert [words in finding.message for finding in dataset.findings if finding.code == code] == [True]


@pytest.mark.parametrize("fault", [{"skeleton": [[1, 4]]}, {"flip_idx": [1, 2, 0]}, {"sigmas": [0.1]}])
def test_a_description_that_does_not_fit_the_points_is_left_out(tmp_path, fault):
    dataset = read(tmp_path, posed(**fault))
    assert dataset.class_map.skeleton == Skeleton(tuple(EARS), pairs=((0, 1),)) and "skeleton-invalid" in codes(dataset)


def test_points_in_a_row_get_a_box_with_an_area(tmp_path):
    dataset = read(tmp_path, posed({"bbox": None, "keypoints": [10, 40, 2, 60, 40, 2, 0, 0, 0]}))
    assert objects(dataset) == [("cat", 10, 35, 60, 45)]


def test_no_class_is_mirrored_with_anothers_pairs(tmp_path):
    labels = coco(*({"category_id": key, "keypoints": POINTS} for key in (1, 2)), categories=[(1, "cat"), (2, "dog")])
    for category, flips in zip(labels["categories"], ([1, 0, 2], [0, 2, 1]), strict=True):
        category |= {"keypoints": ["1", "2", "3"], "flip_idx": flips}
    dataset = read(tmp_path, {"labels.json": labels, "a.jpg": IMAGE})
    assert not dataset.class_map.skeleton.pairs and "no-mirror-pairs" in codes(dataset)


@pytest.mark.parametrize(("flips", "pairs"), [("[1, 0, 2]", ((0, 1),)), ("[0, 1, 2]", ()), ("", ())])
def test_yolos_pairs_come_from_flip_idx_unless_that_is_the_identity(tmp_path, flips, pairs):
    report = foveal.check(make(tmp_path, yolo(ROW, f"kpt_shape: [3, 3]\nflip_idx: {flips}")))
    assert (report.skeleton, report.splits["all"].keypoints) == (Skeleton(("1", "2", "3"), pairs=pairs), 1)
    assert ("no-mirror-pairs" in codes(report)) == (not pairs)


@pytest.mark.parametrize("config", ["", "kpt_shape: [3, 2]", "kpt_shape: [17, 3]"])
def test_yolos_points_may_have_two_values(tmp_path, config):
    dataset = read(tmp_path, yolo("0 0.25 0.5 0.3 0.5 0.15 0.3 0.35 0.3 0 0", config))
    assert keypoints(dataset) == [{"1": (15, 24, 2), "2": (35, 24, 2)}]
    assert ("skeleton-invalid" in codes(dataset)) == ("17" in config)


def test_yolos_predictions_have_confidences_and_a_score(tmp_path):
    dataset = read(tmp_path, yolo("0 0.25 0.5 0.3 0.5 0.15 0.3 0.9 0.35 0.3 0.1 0.8", "kpt_shape: [2, 3]"))
    assert (keypoints(dataset), dataset.splits["all"].scores.tolist()) == ([{"1": (15, 24, 2)}], [pytest.approx(0.8)])


def test_a_yolo_row_of_another_length_loses_only_its_points(tmp_path):
    dataset = read(tmp_path, yolo(f"{ROW}\n0 0.8 0.8 0.2 0.2 0.75 0.8 2 0.8", "kpt_shape: [3, 3]"))
    assert (objects(dataset)[1], keypoints(dataset)[1]) == (("cat", 70, 56, 90, 72), {})
    assert "keypoints-invalid" in codes(dataset)


def test_yolo_rows_that_fit_two_values_and_three_are_refused(tmp_path):
    assert "kpt_shape" in refusal(tmp_path, yolo("0 0.5 0.5 0.9 0.9 0.2 0.3 0.8 0.7 0.3 0.6"))


def test_cocos_flip_idx_names_the_points_of_a_person(tmp_path):
    config = "kpt_shape: [17, 3]\nflip_idx: [0, 2, 1, 4, 3, 6, 5, 8, 7, 10, 9, 12, 11, 14, 13, 16, 15]"
    skeleton = read(tmp_path, yolo("0 0.25 0.5 0.3 0.5" + " 0.2 0.3 2" * 17, config)).class_map.skeleton
    assert dict(zip(skeleton.names, skeleton.oks_sigmas, strict=True)) == COCO_SIGMAS


def test_fractions_follow_a_photo_that_exif_turns(tmp_path):
    picture(tmp_path / "images/a.jpg", orientation=6)
    make(tmp_path, {"labels/a.txt": ROW})
    assert keypoints(read_dataset(tmp_path))[0]["1"] == (12, 30, 2)
    assert keypoints(read_dataset(tmp_path, exif="ignore"))[0]["1"] == (15, 24, 2)


@pytest.mark.parametrize("groups", [(1, 2), (None, None)])
def test_labelmes_points_go_by_their_group_or_else_by_the_one_box_left_for_them(tmp_path, groups):
    first, second = groups
    boxes = [("rectangle", [[10, 20], [40, 60]], {"group_id": first})]
    boxes += [("rectangle", [[30, 20], [90, 60]], {"group_id": second})]
    shapes = labelme(point("nose", 35, 30, second), *boxes, point("nose", 15, 30, first))
    dataset = read(tmp_path, {"a.json": shapes, "a.jpg": IMAGE})
    assert (keypoints(dataset), codes(dataset)) == ([{"nose": (15, 30, 2)}, {"nose": (35, 30, 2)}], [])


@pytest.mark.parametrize("x", [15, 32, 95], ids=["a stray one", "in two boxes", "in none"])
def test_a_point_that_is_not_plainly_an_objects_is_left_out(tmp_path, x):
    boxes = [("rectangle", [[left, 20], [left + 25, 60]]) for left in (10, 30, 60)]
    dataset = read(tmp_path, {"a.json": labelme(*boxes, point("nose", x, 30)), "a.jpg": IMAGE})
    assert (keypoints(dataset), codes(dataset)) == (None, ["shape-skipped"])


def test_labelmes_groups_of_points_alone_are_objects(tmp_path):
    dataset = read(tmp_path, {"a.json": labelme(point("end", 10, 20, 1), point("end", 40, 60, 1)), "a.jpg": IMAGE})
    assert (objects(dataset), list(keypoints(dataset)[0])) == ([("object", *CAT[1:])], ["end", "end 2"])


def cvat_labels(name):
    svg = '<line data-node-from="2" data-node-to="1"></line><circle data-node-id="1" data-label-name="tail"></circle>'
    svg += '<circle data-node-id="2" data-label-name="head"></circle>'
    points = "".join(f"<label><name>{own}</name><parent>{name}</parent></label>" for own in ("head", "tail"))
    return f"<labels><label><name>{name}</name><svg>{svg.replace('<', '&lt;')}</svg></label>{points}</labels>"


def cvat_skeleton(attributes, x=15, outside=0):
    head = f'<points label="head" outside="{outside}" occluded="1" points="{x},24"/>'
    return f'<skeleton {attributes}><points label="tail" outside="{outside}" points="35,50"/>{head}</skeleton>'


@pytest.mark.parametrize(
    ("label", "group", "joined"), [("cat_pose", "", True), ("bones", 'group_id="3"', True), ("dog", "", False)]
)
def test_cvats_skeleton_joins_the_box_of_its_group_or_name(tmp_path, label, group, joined):
    shapes = f'<box label="cat" {group} xtl="10" ytl="20" xbr="40" ybr="60"/>'
    text = cvat_image(shapes + cvat_skeleton(f'label="{label}" {group}'))
    text = text.replace("<image", f"<meta><task>{cvat_labels(label)}</task></meta><image")
    dataset = read(tmp_path, {"annotations.xml": text, "a.jpg": IMAGE})
    assert objects(dataset) == ([CAT] if joined else [CAT, ("dog", 15, 24, 35, 50)])
    assert dataset.class_map.names == (("cat",) if joined else ("cat", "dog"))
    assert keypoints(dataset)[-1] == {"head": (15, 24, 1), "tail": (35, 50, 2)}
    assert dataset.class_map.skeleton.links == ((0, 1),)


@pytest.mark.parametrize("margin", [0, 2])
def test_cvats_skeleton_tracks_are_filled_in_and_written_back(tmp_path, margin):
    keys = "".join(cvat_skeleton(f'frame="{at}"', x, out) for at, x, out in ((0, 10, 0), (2, 20, 0), (3, 20, 1)))
    meta = f"<meta><task><name>clip</name><size>5</size>{cvat_labels('cat')}</task></meta>"
    files = {"annotations.xml": f'<annotations>{meta}<track id="7" label="cat">{keys}</track></annotations>'}
    source = read(tmp_path / "source", files | {f"images/frame_{at:06d}.jpg": IMAGE for at in range(5)})
    assert [points["head"] for points in keypoints(source)] == [(10, 24, 1), (15, 24, 1), (20, 24, 1)]
    source = replace(source, splits={"all": replace(split := source.splits["all"], boxes=split.boxes + margin)})
    write_dataset(source, tmp_path / "out", "cvat")
    copy = read_dataset(tmp_path / "out")
    assert (objects(copy), keypoints(copy), copy.class_map) == (objects(source), keypoints(source), source.class_map)
    assert copy.splits["all"].track_ids.tolist() == [7, 7, 7]


def test_predicted_points_are_written_as_visible_or_unlabelled(tmp_path):
    points, frame = [[[15, 24, 0.9], [35, 24, 0.1], [20, 50, 1.0]]], Frame(100, 80, picture(tmp_path / "a.jpg"))
    found = Instances(np.array([CAT[1:]]), [0], [0.75], keypoints=points, frame=frame)
    classes = ClassMap(("cat",), (1,), Skeleton(tuple(EARS)))
    write_predictions([found], classes, tmp_path / "out", "coco", Decoding())
    (written,) = json.loads((tmp_path / "out/annotations/all.json").read_text())["annotations"]
    assert (written["keypoints"], written["num_keypoints"]) == ([15, 24, 2, 0, 0, 0, 20, 50, 2], 2)
    taught = Split.from_instances(classes, [frame.source], [(80, 100)], [found])
    assert json.loads(encode(taught, [(0, "a.jpg")]))["annotations"] == [written]
