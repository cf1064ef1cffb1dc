"""Datumaro, through which CVAT imports and exports, as an oracle. It has no dialect of LabelMe's JSON."""

from dataclasses import replace

import datumaro as dm
import numpy as np
import pytest
from datumaro.components.annotation import RotatedBbox

from foveal.core.classes import ClassMap
from foveal.core.decoding import Decoding
from foveal.core.instances import Frame, Instances
from foveal.labels.reading import read_dataset
from foveal.labels.writing import write_dataset, write_predictions
from tests.label_sets import IMAGE, bitmaps, coco, codes, generated, keypoints, make, objects, picture, read, rotated

IMPORTERS = {"coco": "coco_instances", "yolo": "yolo", "voc": "voc", "cvat": "cvat", "mot": "mot_seq"}


def imported(path, format):
    """(subset, class name, x1, y1, x2, y2, track id) of every box, in order."""
    dataset = dm.Dataset.import_from(str(path), IMPORTERS[format])
    labels = dataset.categories()[dm.AnnotationType.label]
    return sorted(
        (
            item.subset,
            labels[box.label].name,
            *np.round(box.points, 1).tolist(),
            int(box.attributes.get("track_id", -1)),
        )
        for item in dataset
        for box in item.annotations
        if isinstance(box, dm.Bbox) and not box.attributes.get("outside")
    )


def assert_same(found, expected):
    assert [row[1] for row in found] == [row[0] for row in expected]
    np.testing.assert_allclose([row[2:6] for row in found], [row[1:] for row in expected], atol=0.11)


@pytest.mark.parametrize("format", IMPORTERS)
@pytest.mark.parametrize("seed", range(2))
def test_it_imports_the_same_boxes(tmp_path, format, seed):
    source = generated(tmp_path / "source", seed)
    # Datumaro makes paths of VOC's class names, and refuses those that climb.
    classes = ClassMap(tuple(name.removeprefix("../") for name in source.class_map.names), tuple(range(6)))
    splits = {n: replace(s.keep_objects(~s.crowd), masks=None, class_map=classes) for n, s in source.splits.items()}
    write_dataset(source := replace(source, class_map=classes, splits=splits), out := tmp_path / "out", format)
    for name in splits:
        found = imported(out / name / name if format == "mot" else out, format)
        found = [row for row in found if row[0] == name or format == "mot" or name == "all"]
        assert_same(found, sorted(objects(source, name)))
        if format == "coco":
            assert_same(imported(out / f"annotations/{name}.json", format), sorted(objects(source, name)))


@pytest.mark.parametrize("format", ["coco", "cvat"])
def test_it_imports_the_same_masks(tmp_path, format):
    source = generated(tmp_path / "source", 1)
    split = source.splits["all"].keep_objects(~source.splits["all"].crowd)
    write_dataset(replace(source, splits={"all": split}), tmp_path / "out", format)
    theirs = dm.Dataset.import_from(str(tmp_path / "out"), IMPORTERS[format])
    shapes = [shape for item in theirs for shape in item.annotations]
    rings = {np.round(shape.points, 2).tobytes() for shape in shapes if isinstance(shape, dm.Polygon)}
    pixels = {shape.image.astype(bool).tobytes() for shape in shapes if isinstance(shape, dm.Mask)}
    masks = [mask for found in split.labels() for mask in found.masks if mask is not None]
    assert rings == {ring.round(2).tobytes() for mask in masks for ring in getattr(mask, "rings", ())} != set()
    assert pixels == {mask.to_bitmap().tobytes() for mask in masks if not hasattr(mask, "rings")} != set()


@pytest.mark.parametrize("format", IMPORTERS)
def test_it_imports_predictions_of_class_0(tmp_path, format):
    frames = [Frame(100, 80, picture(tmp_path / name)) for name in ("#1.jpg", "b.jpg")]
    found = [Instances([[10, 20, 40, 60], [1, 2, 9, 8]], [0, 1], [0.75, 0.5], frame=frames[0])]
    found.append(Instances.empty().replace(frame=frames[1]))
    write_predictions(found, ClassMap(("ant", "bee"), (0, 1)), tmp_path / "out", format, Decoding())
    expected = [("ant", 10, 20, 40, 60), ("bee", 1, 2, 9, 8)]
    assert_same(imported(tmp_path / "out", format), expected)
    copy = read_dataset(tmp_path / "out")
    assert (objects(copy), list(copy.splits), len(copy.splits["all"])) == (expected, ["all"], 2)
    assert set(codes(copy)) <= {"background", "frame-mapping", "labels-are-predictions", "no-validation"}


@pytest.mark.parametrize("format", ["coco", "cvat", "mot"])
@pytest.mark.parametrize("as_video", [False, True])
def test_it_imports_tracks(tmp_path, format, as_video):
    rows = [(1, 0, 5), (2, 0, 6), (2, 4, 50)]
    labels = coco(
        *({"image_id": f, "bbox": [x, 2, 9, 9], "attributes": {"track_id": track}} for f, track, x in rows),
        images=["img1/000001.jpg", "img1/000002.jpg"],
    )
    mot = {"gt/gt.txt": "".join(f"{frame},{track},{x},2,9,9,1,1,1\n" for frame, track, x in rows)}
    files = {f"img1/00000{frame}.jpg": IMAGE for frame in (1, 2)} | (mot if as_video else {"labels.json": labels})
    _, findings = write_dataset(read(tmp_path / "source", files), tmp_path / "out", format)
    expected = [5, 5, 4] if format == "mot" else [0, 0, 4]
    assert [row[-1] for row in imported(tmp_path / "out", format)] == expected
    assert read_dataset(tmp_path / "out").splits["all"].track_ids.tolist() == expected
    assert not any("track ids" in finding.message for finding in findings)


@pytest.mark.parametrize("format", ["coco_instances", "cvat"])
def test_the_objects_that_it_exports_are_read_once_and_are_no_crowds(tmp_path, format):
    bitmap = np.zeros((80, 100), bool)
    bitmap[20:60, 10:40] = True
    shapes = [dm.Mask(bitmap, label=0, id=1), dm.Polygon([50, 5, 70, 5, 70, 30], label=0, id=2, group=2)]
    shapes.append(dm.Bbox(50, 5, 20, 25, label=0, id=2, group=2))
    item = dm.DatasetItem("a", media=dm.Image.from_file(str(picture(tmp_path / "a.jpg"))), annotations=shapes)
    dm.Dataset.from_iterable([item], categories=["cat"]).export(str(tmp_path / "out"), format, save_media=True)
    (split,) = (dataset := read_dataset(tmp_path / "out")).splits.values()
    assert sorted(objects(dataset)) == [("cat", 10, 20, 40, 60), ("cat", 50, 5, 70, 30)] and not split.crowd.any()
    assert any((mask == bitmap).all() for mask in bitmaps(split, 0))


def test_a_crowd_that_passes_through_it_stays_a_crowd(tmp_path):
    people = [{"id": x, "iscrowd": 0, "segmentation": [[x, 0, x + 1, 0, x, 5]]} for x in range(1, 11)]
    crowd = {"id": 11, "iscrowd": 1, "segmentation": {"size": [80, 100], "counts": [4000, 4000]}}
    make(tmp_path, {"annotations/labels.json": coco(*people, crowd), "images/a.jpg": IMAGE})
    theirs = dm.Dataset.import_from(str(tmp_path / "annotations/labels.json"), "coco_instances")
    theirs.export(str(tmp_path / "out"), "coco_instances")
    (split,) = read_dataset(tmp_path / "out", require_images=False).splits.values()
    assert (len(split.crowd), split.crowd.sum()) == (11, 1)


def test_it_imports_the_same_keypoints(tmp_path):
    labels = coco({"keypoints": [15, 24, 2, 35, 24, 1, 0, 0, 0]})
    labels["categories"][0] |= {"keypoints": ["left ear", "right ear", "tail"], "skeleton": [[1, 3]]}
    write_dataset(read(tmp_path / "source", {"train.json": labels, "a.jpg": IMAGE}), tmp_path / "out", "coco")
    theirs = dm.Dataset.import_from(str(tmp_path / "out"), "coco_person_keypoints")
    (points,) = (shape for item in theirs for shape in item.annotations if isinstance(shape, dm.Points))
    assert (points.points, [seen.value for seen in points.visibility]) == ([15, 24, 35, 24, 0, 0], [2, 1, 0])
    assert theirs.categories()[dm.AnnotationType.points][points.label].labels == ["left ear", "right ear", "tail"]
    theirs.export(str(tmp_path / "back"), "coco_person_keypoints", save_media=True)
    assert keypoints(read_dataset(tmp_path / "back")) == [{"left ear": (15, 24, 2), "right ear": (35, 24, 1)}]


def test_dotas_rotated_boxes_pass_through_it(tmp_path):
    shapes = [RotatedBbox(50, 40, 40, 10, 30, label=0)]
    image = dm.Image.from_file(str(picture(tmp_path / "a.jpg")))
    item = dm.DatasetItem("a", subset="train", media=image, annotations=shapes)
    dm.Dataset.from_iterable([item], categories=["ship"]).export(str(tmp_path / "theirs"), "dota", save_media=True)
    ours = read_dataset(tmp_path / "theirs")
    assert rotated(ours) == [(50, 40, 40, 10, 30)]
    write_dataset(ours, tmp_path / "ours", "dota")
    (box,) = (box for item in dm.Dataset.import_from(str(tmp_path / "ours"), "dota") for box in item.annotations)
    assert box.points == pytest.approx([50, 40, 40, 10, 30], abs=0.05)
