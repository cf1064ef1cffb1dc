import numpy as np
import pytest
from pycocotools import mask as oracle

from foveal.geometry import MASKS
from foveal.geometry.masks import checked_rle
from foveal.labels.reading import read_dataset
from foveal.labels.writing import write_dataset
from tests.label_sets import IMAGE, bitmaps, coco, codes, keypoints, names, objects, read, refusal, rotated, voc

CAT = ("cat", 10, 20, 40, 60)
RUNS = {"size": [80, 100], "counts": [820, *[40, 40] * 29, 40, 4820]}
RING = [10, 20, 40, 20, 40, 60, 10, 60]


def read_one(folder, labels, **options):
    return read(folder, {"labels.json": labels, "a.jpg": IMAGE}, **options)


def two_splits(train, val):
    return {
        "train/_annotations.coco.json": train,
        "valid/_annotations.coco.json": val,
        "train/a.jpg": IMAGE,
        "valid/a.jpg": IMAGE,
    }


@pytest.mark.parametrize("ids", [(0, 1), (1, 2), (90, 7)])
def test_category_ids_are_dense_inside_and_the_users_outside(tmp_path, ids):
    dataset = read_one(tmp_path, coco(categories=[(ids[0], "dog"), (ids[1], "cat")]))
    assert dict(zip(dataset.class_map.names, dataset.class_map.ids, strict=True)) == {"dog": ids[0], "cat": ids[1]}
    assert objects(dataset) == [CAT]


def test_ids_that_differ_between_splits_are_matched_by_name(tmp_path):
    train, val = coco(categories=[(1, "dog"), (2, "cat")]), coco(categories=[(2, "bird"), (1, "cat")])
    dataset = read(tmp_path, two_splits(train, val))
    assert (dataset.class_map.names, dataset.class_map.ids) == (("dog", "cat", "bird"), (1, 2, 3))
    assert objects(dataset, "val") == [CAT] and "class-ids-differ" in codes(dataset)


@pytest.mark.parametrize("parent", ["pets", "cat"])
def test_an_unannotated_parent_is_dropped_even_if_named_like_a_class(tmp_path, parent):
    dataset = read_one(tmp_path, coco(categories=[(0, parent, "none"), (1, "dog", parent), (2, "cat", parent)]))
    assert (dataset.class_map.names, dataset.class_map.ids) == (("dog", "cat"), (1, 2))


def test_a_parent_that_any_split_uses_stays(tmp_path):
    categories = [(0, "pets", "none"), (1, "cat", "pets")]
    dataset = read(tmp_path, two_splits(coco(categories=categories), coco({"category_id": 0}, categories=categories)))
    assert (dataset.class_map.names, dataset.class_map.ids) == (("pets", "cat"), (0, 1))


def test_annotation_ids_do_not_matter_and_defaults_are_computed(tmp_path):
    labels = coco({"id": 0, "image_id": "x"}, {"id": 0, "image_id": "x", "bbox": [0, 0, 5, 4], "area": 7.5})
    labels["images"][0]["id"] = "x"
    split = read_one(tmp_path, labels).splits["all"]
    assert (split.image_ids, split.areas.tolist(), split.crowd.tolist()) == (["x"], [1200, 7.5], [False, False])
    assert objects(read_one(tmp_path, coco({"image_id": "1", "category_id": "1", "bbox": ["10", 20, 30, 40]}))) == [CAT]
    flags = coco(*({"iscrowd": flag, "bbox": [x, 0, 5, 5]} for x, flag in enumerate((0.0, 1.0, "0", "1", "false"))))
    assert read_one(tmp_path, flags).splits["all"].crowd.tolist() == [False, True, False, True, False]


def test_every_kind_of_mask_gives_the_same_pixels_box_and_area(tmp_path):
    expected = np.zeros((80, 100), bool)
    expected[20:60, 10:40] = True
    compressed = oracle.encode(np.asfortranarray(expected, np.uint8))["counts"].decode()
    plain = [820, *[40, 40] * 29, 40, 4820]
    for mask in ([RING], RING, {"size": [80, 100], "counts": compressed}, {"size": [80, 100], "counts": plain}):
        dataset = read_one(tmp_path, coco({"segmentation": mask, "bbox": None}))
        assert objects(dataset) == [CAT] and dataset.splits["all"].areas == [1200]
        np.testing.assert_array_equal(bitmaps(dataset.splits["all"], 0), [expected])


@pytest.mark.parametrize(
    "mask", [[[10, 20, 40, 60]], [RING[:-1]], {"size": [80, 100], "counts": "abc1"}, [[0, 0, 9e8, 0, 5, 5]]]
)
def test_a_bad_mask_keeps_its_box(tmp_path, mask):
    dataset = read_one(tmp_path, coco({"segmentation": mask}))
    assert (objects(dataset), codes(dataset), MASKS in dataset.splits["all"].geometries) == (
        [CAT],
        ["mask-invalid"],
        False,
    )


def test_compressed_runs_are_checked_as_pycocotools_writes_them():
    for seed in range(20):
        rng = np.random.default_rng(seed)
        bitmap = (rng.random((30, 40)) < rng.random()).repeat(rng.integers(1, 40), axis=0)
        counts = oracle.encode(np.asfortranarray(bitmap, np.uint8))["counts"].decode()
        np.testing.assert_array_equal(checked_rle(counts, *bitmap.shape).to_bitmap(), bitmap)
        assert checked_rle(counts, bitmap.shape[0], 41) is None


def test_a_set_of_crowds_is_reported_and_can_be_taken_as_objects(tmp_path):
    labels = coco({"iscrowd": 1, "segmentation": [RING]})
    found = {finding.code: finding.message for finding in read_one(tmp_path, labels).findings}
    assert found["mostly-crowds"] == "all: 1 of 1 object (100%)"
    assert not read_one(tmp_path, labels, crowds_as_objects=True).splits["all"].crowd.any()


def test_captions_and_a_file_for_the_whole_set_are_not_splits(tmp_path):
    files = {"instances_train.json": coco(), "captions_train.json": coco(), "everything.json": coco(), "a.jpg": IMAGE}
    dataset = read(tmp_path, files)
    assert (objects(dataset, "train"), codes(dataset)) == ([CAT], ["labels-unused"])


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"category_id": 5}, "annotation 1: category 5 is not among"),
        ({"bbox": [1, 2, 3]}, "annotation 1: a bbox is not"),
        ({"bbox": ["nan", 2, 3, 4]}, "annotation 1: 'cat' at nan, 2, nan, 6 has a coordinate that is not a usable"),
        ({"bbox": [[1, 2], [3, 4]]}, "annotation 1: Expected `float`, got `array`"),
        ({"image_id": 9}, "no image has the id 9"),
        (
            {"segmentation": {"size": [100, 80], "counts": [8000]}},
            "a mask is 80 x 100, but its image 'a.jpg' is 100 x 80",
        ),
    ],
)
def test_faults_are_named(tmp_path, changes, cause):
    assert cause in refusal(tmp_path, {"labels.json": coco(changes), "a.jpg": IMAGE})


@pytest.mark.parametrize("nothing", [[[]], {}, "", None])
def test_an_empty_segmentation_is_no_fault(tmp_path, nothing):
    dataset = read_one(tmp_path, coco({"segmentation": nothing}))
    assert (objects(dataset), codes(dataset)) == ([CAT], [])


@pytest.mark.parametrize("mask", [[RING], [[[10, 20], [40, 20], [40, 60]]]])
def test_a_placeholder_box_gives_way_to_the_mask(tmp_path, mask):
    assert objects(read_one(tmp_path, coco({"bbox": [0, 0, 0, 0], "segmentation": mask}))) == [CAT]


def test_cvats_rotation_attribute_turns_the_box(tmp_path):
    labels = coco(*({"bbox": [30, 35, 40, 10], "attributes": {"rotation": turn}} for turn in (90.0, "left")))
    dataset = read_one(tmp_path, labels)
    assert objects(dataset) == [("cat", 45, 20, 55, 60), ("cat", 30, 35, 70, 45)]
    assert rotated(dataset) == [(50, 40, 40, 10, 90), (50, 40, 40, 10, 0)]
    assert MASKS not in dataset.splits["all"].geometries


def test_a_file_in_no_split_is_warned_of_if_it_has_images_of_its_own(tmp_path):
    files = {"train.json": coco(), "batch2.json": coco(images=["b.jpg", "a.jpg"]), "a.jpg": IMAGE, "more/b.jpg": IMAGE}
    (finding,) = read(tmp_path, files).findings
    assert (finding.code, finding.level) == ("outside-splits", "warning") and "1 image" in finding.message


@pytest.mark.parametrize(
    "places", [("train/my-test-project.json", "val/my-test-project.json"), ("test/train.json", "test/val.json")]
)
def test_splits_come_from_the_names_or_the_folders_whichever_tell_the_files_apart(tmp_path, places):
    files = {places[0]: coco(), places[1]: coco(images=["b.jpg"]), "a.jpg": IMAGE, "b.jpg": IMAGE}
    assert names(read(tmp_path, files)) == {"train": ["a.jpg"], "val": ["b.jpg"]}


def test_another_programs_list_of_images_is_not_coco(tmp_path):
    files = {"gallery.json": {"images": ["a.jpg"]}, "a.xml": voc(CAT), "a.jpg": IMAGE}
    assert objects(read(tmp_path, files)) == [CAT]


@pytest.mark.parametrize(
    ("annotations", "crowd"),
    [
        ([{"attributes": {"occluded": False}}, {"iscrowd": 0}], [False, False]),
        ([{}, {}], [False, False]),
        ([{}, {"iscrowd": 0}], [True, False]),
        ([{"attributes": {"occluded": False}}, {}], [False, True]),
        ([{"attributes": {"is_crowd": True}}], [True]),
    ],
)
def test_ordinary_masks_marked_iscrowd_are_objects_and_crowds_stay_crowds(tmp_path, annotations, crowd):
    marked = ({"segmentation": RUNS, "iscrowd": 1, "bbox": [x, 20, 30, 40]} | a for x, a in enumerate(annotations))
    dataset = read_one(tmp_path / "source", coco(*marked))
    assert dataset.splits["all"].crowd.tolist() == crowd
    assert ("iscrowd-ignored" in codes(dataset)) == (sum(crowd) < sum("iscrowd" not in a for a in annotations))
    write_dataset(dataset, tmp_path / "out", "coco")
    assert read_dataset(tmp_path / "out").splits["all"].crowd.tolist() == crowd


@pytest.mark.parametrize("box", [[10, 20, 30, 40], None, [], [0, 0, 0, 0]])
def test_keypoints_give_the_box_where_there_is_none(tmp_path, box):
    dataset = read_one(tmp_path, coco({"bbox": box, "keypoints": [10, 60, 2, 40, 20, 1, 0, 0, 0]}))
    assert (objects(dataset), keypoints(dataset)) == ([CAT], [{"1": (10, 60, 2), "2": (40, 20, 1)}])
    assert ("box-from-keypoints" in codes(dataset)) == (box != [10, 20, 30, 40])


@pytest.mark.parametrize(
    "fields",
    [{"track_id": 7}, {"instance_id": "7"}, {"attributes": {"track_id": 7, "keyframe": True, "occluded": False}}],
)
def test_track_ids_are_kept_or_said_to_be_lost(tmp_path, fields):
    dataset = read_one(tmp_path / "source", coco(fields))
    assert (dataset.splits["all"].track_ids, codes(dataset)) == ([7], [])
    assert "track ids: 1" in [finding.message for finding in write_dataset(dataset, tmp_path / "out", "yolo")[1]]


def test_keypoints_in_another_form_do_not_cost_the_box(tmp_path):
    dataset = read_one(tmp_path, coco({"keypoints": [{"name": "paw", "x": 1, "y": 2}]}))
    assert (objects(dataset), codes(dataset)) == ([CAT], ["keypoints-unused"])


def test_fields_that_are_left_out_are_named(tmp_path):
    fields = {"attributes": {"colour": "red", "occluded": True}, "track_id": "car-a", "caption": "a cat", "ignore": 0}
    (finding,) = read_one(tmp_path, coco(fields)).findings
    assert (finding.code, finding.message) == ("fields-unused", "'track_id', 'colour', 'occluded', 'caption'")


def test_class_0_is_written_with_a_free_id_and_read_back_as_0(tmp_path):
    source = read_one(tmp_path / "source", coco({"category_id": 0}, categories=[(0, "cat"), (7, "dog")]))
    assert [finding.code for finding in write_dataset(source, tmp_path / "out", "coco")[1]] == ["id-changed"]
    for path in ("", "annotations/all.json", "annotations/instances_all.json"):
        copy = read_dataset(tmp_path / "out" / path)
        assert (copy.class_map, objects(copy), codes(copy)) == (source.class_map, [CAT], codes(source))
