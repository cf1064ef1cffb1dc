import numpy as np
import pytest
from PIL import Image

from foveal.core.errors import InputError
from foveal.labels.reading import read_dataset
from tests.label_sets import IMAGE, coco, codes, cvat_image, names, objects, picture, read, refusal, voc

BOXES = [(-2, 20, 101, 60), (40, 60, 10, 20), (5, 5, 5, 9), (1, 2, 3, 4), (1, 2, 3, 4), (120, 0, 130, 9)]
FAULTY = {
    "coco": {"labels.json": coco(*({"bbox": [x, y, r - x, b - y]} for x, y, r, b in BOXES))},
    "voc": {"a.xml": voc(*(("cat", *box) for box in BOXES))},
    "yolo": {
        "classes.txt": "cat",
        "a.txt": "".join(f"0 {(x + r) / 200} {(y + b) / 160} {(r - x) / 100} {(b - y) / 80}\n" for x, y, r, b in BOXES),
    },
    "cvat": {
        "x.xml": cvat_image("".join('<box label="cat" xtl="{}" ytl="{}" xbr="{}" ybr="{}"/>'.format(*b) for b in BOXES))
    },
}


@pytest.mark.parametrize("format", FAULTY)
def test_boxes_are_clipped_sorted_dropped_and_deduplicated(tmp_path, format):
    dataset = read(tmp_path, FAULTY[format] | {"a.jpg": IMAGE})
    assert objects(dataset) == [("cat", 0, 20, 100, 60), ("cat", 10, 20, 40, 60), ("cat", 1, 2, 3, 4)]
    rows = {finding.code: finding.message.partition(":")[0][-1] for finding in dataset.findings}
    assert rows == {"box-clipped": "1", "box-swapped": "2", "box-empty": "3", "box-repeated": "5", "box-outside": "6"}


def test_objects_with_one_box_but_different_masks_are_both_kept(tmp_path):
    halves = [{"segmentation": [[10, 20, 40, 60, *corner]]} for corner in ([10, 60], [40, 20], [40, 20])]
    assert len(objects(read(tmp_path, {"labels.json": coco(*halves), "a.jpg": IMAGE}))) == 2


@pytest.mark.parametrize("folder", ["valid", "val2017", "validation", "Val", "obj_valid_data"])
def test_validation_is_called_val(tmp_path, folder):
    files = {
        f"{name}/{file}": content
        for name in ("Training", folder)
        for file, content in (("a.xml", voc(("cat", 1, 2, 3, 4))), ("a.jpg", IMAGE))
    }
    assert list(read(tmp_path, files).splits) == ["train", "val"]


def test_missing_and_broken_images_are_skipped_and_empty_ones_kept(tmp_path):
    listed = ["a.jpg", "empty.jpg", "gone.jpg", "broken.jpg"]
    labels = coco(*({"image_id": key} for key in (1, 3, 4)), images=listed)
    dataset = read(tmp_path, {"labels.json": labels, "a.jpg": IMAGE, "empty.jpg": IMAGE, "broken.jpg": b"<html>"})
    assert (names(dataset), len(objects(dataset))) == ({"all": listed[:2]}, 1)
    assert codes(dataset) == ["image-missing", "image-broken", "background"]
    (tmp_path / "empty.jpg").unlink()
    assert "missing or broken (3 of 4)" in refusal(tmp_path, {})
    assert len(objects(read(tmp_path, {}, require_images=False))) == 3


def test_a_set_with_no_objects_is_refused(tmp_path):
    assert "no usable objects" in refusal(tmp_path, {"a.xml": voc(), "a.jpg": IMAGE})
    assert "has no area" in refusal(tmp_path, {"a.xml": voc(("cat", 1, 1, 1, 1))})


def test_two_label_files_for_one_image_are_not_merged(tmp_path):
    assert "and so does" in refusal(tmp_path, {"v1.json": coco(), "v2.json": coco(), "a.jpg": IMAGE})
    assert len(objects(read_dataset(tmp_path / "v2.json"))) == 1


def test_the_format_that_was_taken_is_named_and_can_be_overridden(tmp_path):
    dataset = read(tmp_path, {"labels.json": coco(), "a.xml": voc(("dog", 1, 2, 3, 4)), "a.jpg": IMAGE})
    assert dataset.findings[0].message == "took coco; also found voc (a.xml)"
    assert read_dataset(tmp_path, format="voc").class_map.names == ("dog",)
    with pytest.raises(InputError, match="Did you mean 'yolo'"):
        read_dataset(tmp_path, format="yolov8")


@pytest.mark.parametrize(
    ("declared", "rule", "applied", "warned"),
    [((80, 100), "auto", True, False), ((100, 80), "auto", False, False), ((100, 80), "apply", True, True)],
)
def test_the_exif_rule_follows_the_stated_size_unless_overridden(tmp_path, declared, rule, applied, warned):
    picture(tmp_path / "a.jpg", orientation=6)
    dataset = read(tmp_path, {"labels.json": coco(size=declared)}, exif=rule)
    split = dataset.splits["all"]
    assert split.decoding.apply_exif == applied
    assert split.image(0).shape[:2] == tuple(split.sizes[0]) == ((100, 80) if applied else (80, 100))
    assert "exif-rotation" in codes(dataset) and ("size-mismatch" in codes(dataset)) == warned


def test_labels_made_on_both_orientations_are_refused(tmp_path):
    for name in "ab":
        picture(tmp_path / f"{name}.jpg", orientation=8)
    files = {"a.xml": voc(("cat", 1, 2, 3, 4)), "b.xml": voc(("cat", 1, 2, 3, 4), size=(80, 100))}
    assert "--exif" in refusal(tmp_path, files)


def test_twelve_bit_images_are_scaled_by_one_rule_for_the_set(tmp_path):
    for name, level in (("a.png", 4000), ("b.png", 1365)):
        Image.fromarray(np.full((80, 100), level, np.uint16)).save(tmp_path / name)
    split = read(tmp_path, {"labels.json": coco(images=["a.png", "b.png"])}).splits["all"]
    assert (split.decoding.white_level, split.image(1).max()) == (4095, 85)


def test_the_cheap_checks_come_with_every_read(tmp_path):
    files = {"train/a.xml": voc(("cat", 1, 2, 3, 4), ("Cat", 5, 6, 7, 8)), "val/a.xml": voc(("cat", 1, 2, 3, 4))}
    dataset = read(tmp_path, files | {"train/a.jpg": IMAGE, "val/a.jpg": IMAGE})
    assert {f.code: f.message for f in dataset.findings} == {
        "class-absent": "val has no 'Cat'",
        "class-names-alike": "'Cat' and 'cat'",
    }


@pytest.mark.parametrize(
    ("folders", "splits"),
    [
        (("fruit_train", "fruit_valid"), ["train", "val"]),
        (("TrainSet", "TestSet"), ["train", "test"]),
        (("blood_test_1", "blood_test_2"), ["all"]),
    ],
)
def test_folders_that_differ_only_by_a_split_are_splits(tmp_path, folders, splits):
    one = {"labels/a.xml": voc(("cat", 1, 2, 3, 4)), "photos/a.jpg": IMAGE}
    assert list(read(tmp_path, {f"{f}/{name}": one[name] for f in folders for name in one}).splits) == splits


def test_fractions_are_not_passed_off_as_pixels(tmp_path):
    for name, labels in (("a.json", coco({"bbox": [0.1, 0.2, 0.3, 0.4]})), ("a.xml", voc(("cat", 0.1, 0.2, 0.5, 1)))):
        assert "are fractions" in refusal(tmp_path / name, {name: labels, "a.jpg": IMAGE})


def test_corners_in_place_of_sizes_are_warned_of(tmp_path):
    corners = [[10, 10, 20, 20], [60, 20, 70, 30], [20, 50, 30, 60], [70, 60, 90, 75]]
    dataset = read(tmp_path, {"labels.json": coco(*({"bbox": box} for box in corners)), "a.jpg": IMAGE})
    assert [f.message[:12] for f in dataset.findings if f.code == "boxes-misplaced"] == ["3 of 4 boxes"]


def test_a_missing_frame_has_the_size_of_the_others(tmp_path):
    files = {"gt/gt.txt": "1,1,1,2,3,4\n2,1,1,2,3,4", "img1/1.jpg": IMAGE}
    assert read(tmp_path, files, require_images=False).splits["all"].sizes.tolist() == [[80, 100]] * 2
    picture(tmp_path / "img1/3.jpg", (50, 40))
    assert read(tmp_path, {}, require_images=False).splits["all"].sizes.tolist() == [[80, 100], [0, 0], [40, 50]]


def test_the_images_folders_give_the_splits_where_the_labels_do_not(tmp_path):
    files = {"labels.json": coco(images=["a.jpg", "b.jpg"]), "images/train/a.jpg": IMAGE, "images/val/b.jpg": IMAGE}
    assert names(read(tmp_path, files)) == {"train": ["a.jpg"], "val": ["b.jpg"]}


def test_an_image_in_a_format_that_is_not_read_is_not_called_missing(tmp_path):
    assert "a.GIF: save it as JPEG" in refusal(tmp_path, {"labels.json": coco(images=["a.GIF"]), "a.GIF": b"ftyp"})
