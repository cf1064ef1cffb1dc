import shutil

import pytest
from PIL import Image

from tests.label_sets import IMAGE, coco, codes, cvat_image, make, names, objects, read, refusal

CVAT = {"cvat/annotations.xml": cvat_image('<box label="cat" xtl="1" ytl="2" xbr="3" ybr="4"/>'), "cvat/a.jpg": IMAGE}
FROM_CVAT, FROM_YOLO = ("cat", 1, 2, 3, 4), ("cat", 10, 20, 40, 60)


def yolo(stem, folder="yolo"):
    return {"yolo/classes.txt": "dog\ncat", f"{folder}/{stem}.txt": "1 0.25 0.5 0.3 0.5", f"{folder}/{stem}.jpg": IMAGE}


@pytest.mark.parametrize("stem", ["b", "a"])
def test_formats_that_label_different_images_are_joined_by_class_name(tmp_path, stem):
    dataset = read(tmp_path, CVAT | yolo(stem))
    assert (dataset.format, objects(dataset)) == ("cvat+yolo", [FROM_CVAT, FROM_YOLO])
    assert objects(read(tmp_path, {}, format="yolo")) == [FROM_YOLO]


def test_labels_with_no_splits_train_beside_those_with_splits(tmp_path):
    dataset = read(tmp_path, CVAT | yolo("b", "yolo/train") | yolo("c", "yolo/val"))
    assert names(dataset) == {"train": ["a.jpg", "b.jpg"], "val": ["c.jpg"]}


def test_an_image_takes_its_objects_from_the_first_format_that_has_any(tmp_path):
    dataset = read(
        tmp_path, {"labels.json": coco({"bbox": [1, 2, 2, 2]}, images=["a.jpg", "b.jpg"])} | yolo("a") | yolo("b")
    )
    assert (names(dataset), objects(dataset)) == ({"all": ["a.jpg", "b.jpg"]}, [FROM_CVAT, FROM_YOLO])


@pytest.mark.parametrize("copy", ["same name", "renamed", "saved again"])
def test_one_set_exported_twice_is_read_once(tmp_path, copy):
    stem = "0001" if copy == "renamed" else "a"
    shutil.copyfile(make(tmp_path, CVAT | yolo(stem)) / "cvat/a.jpg", tmp_path / f"yolo/{stem}.jpg")
    if copy == "saved again":
        with Image.open(tmp_path / "cvat/a.jpg") as image:
            image.save(tmp_path / "yolo/a.jpg", quality=60)
    dataset = read(tmp_path, {})
    assert (dataset.format, objects(dataset), codes(dataset)) == ("cvat", [FROM_CVAT], ["several-formats"])


def test_classes_with_no_names_cannot_be_joined(tmp_path):
    message = refusal(tmp_path, CVAT | yolo("b") | {"yolo/classes.txt": ""})
    assert "cvat" in message and "yolo" in message and "cannot be matched by name" in message
