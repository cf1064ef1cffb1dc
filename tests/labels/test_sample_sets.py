from collections import Counter

import numpy as np
import pytest
from pycocotools.coco import COCO

from foveal.labels.reading import read_dataset
from tests.label_sets import bitmaps, codes

# Each split's images and objects. MOT16, 17 and 20 have the pedestrians that MOTChallenge lists for these sequences.
SETS = {
    "bccd": ("voc", 3, {"train": (205, 2804), "val": (87, 1137), "test": (72, 945)}),
    "coco-mini": ("coco", 80, {"val": (50, 382)}),
    "potholes-seg": ("yolo", 1, {"train": (80, 209), "val": (60, 201)}),
    "exports/roboflow-yolo": ("yolo", 2, {"train": (6, 17), "val": (3, 6), "test": (2, 4)}),
    "exports/roboflow-coco": ("coco", 1, {"val": (10, 120), "test": (4, 48)}),
    "exports/yolo-seg": ("yolo", 1, {"train": (4, 14), "val": (2, 2)}),
    "exports/labelme/bbox_detection": ("labelme", 3, {"all": (3, 9)}),
    "exports/labelme/instance_segmentation": ("labelme", 6, {"all": (3, 12)}),
    "exports/labelme/primitives": ("labelme", 4, {"all": (1, 5)}),
    "exports/cvat-images": ("cvat", 20, {"all": (100, 273)}),
    "exports/cvat-video": ("cvat", 3, {"all": (4, 1)}),
    "exports/label-studio-coco": ("coco", 5, {"all": (250, 405)}),
    "exports/label-studio-yolo": ("yolo", 5, {"all": (250, 405)}),
    "mot/TUD-Campus": ("mot", 1, {"all": (71, 359)}),
    "mot/TUD-Stadtmitte": ("mot", 1, {"all": (179, 1156)}),
    "mot/labels-only/MOT16": ("mot", 1, {"all": (1425, 5257 + 9174)}),
    "mot/labels-only/MOT17": ("mot", 1, {"all": (2775, 18581 + 5325 + 9436 + 11642)}),
    "mot/labels-only/MOT20-01-result": ("mot", 1, {"all": (429, 19870)}),
    "mot/labels-only/motmetrics": ("mot", 1, {"all": (250, 359 + 1156)}),
}


def labels_of(folder):
    return read_dataset(folder, require_images=False, require_sizes=False)


@pytest.mark.parametrize("name", SETS)
def test_counts(sample_data, name):
    dataset = labels_of(sample_data / name)
    counts = {name: (len(split), len(split.boxes)) for name, split in dataset.splits.items()}
    assert (dataset.format, len(dataset.class_map), counts) == SETS[name]


@pytest.mark.parametrize("name", ["DanceTrack", "MOT15-frcnn-detections", "MOT17-yolox-detections"])
def test_every_row_is_an_object_or_a_finding(sample_data, name):
    folder = sample_data / "mot/labels-only" / name
    dataset, rows = labels_of(folder), sum(len(file.read_text().split()) for file in folder.rglob("*.txt"))
    assert len(dataset.splits["all"].boxes) + codes(dataset).count("box-outside") == rows


def test_bccd_has_two_boxes_with_no_area(sample_data):
    assert codes(read_dataset(sample_data / "bccd")) == ["box-empty"] * 2


def test_coco_equals_pycocotools(sample_data):
    split = read_dataset(sample_data / "coco-mini").splits["val"]
    oracle = COCO(sample_data / "coco-mini/annotations/instances_val2017.json")
    for index, key in enumerate(split.image_ids):
        rows, found = oracle.imgToAnns[key], split.objects(index)
        assert [split.class_map.ids[label] for label in found.classes] == [row["category_id"] for row in rows]
        np.testing.assert_allclose(found.areas, [row["area"] for row in rows], rtol=1e-6)
        for row, box, mask in zip(rows, found.boxes, bitmaps(split, index), strict=True):
            np.testing.assert_allclose([*box[:2], *(box[2:] - box[:2])], row["bbox"], atol=0.011)
            assert (mask == oracle.annToMask(row)).all()


def test_label_studios_two_exports_agree(sample_data):
    def fractions(name):
        split = labels_of(sample_data / "exports" / name).splits["all"]
        boxes = split.boxes / np.tile(split.sizes[split.owners, ::-1].clip(min=1), 2)
        keys = [
            (split.path(image).name.removesuffix(".jpg"), label)
            for image, label in zip(split.owners, split.classes, strict=True)
        ]
        return Counter(keys), boxes[sorted(range(len(keys)), key=keys.__getitem__)]

    (coco_keys, coco_boxes), (yolo_keys, yolo_boxes) = fractions("label-studio-coco"), fractions("label-studio-yolo")
    assert coco_keys == yolo_keys
    np.testing.assert_allclose(coco_boxes, yolo_boxes, atol=1e-5)
