import base64
import json

import numpy as np
import pytest

from tests.label_sets import IMAGE, bitmaps, codes, keypoints, names, objects, read, refusal, rotated

BOX = {"x": 10, "y": 25, "width": 30, "height": 50, "rotation": 0}
CAT = [("cat", 10, 20, 40, 60)]
SIZE = {"original_width": 100, "original_height": 80}
# From the encoder of Label Studio's SDK: rows 20 and 21 from column 10 to 39, and in row 22 a full and a faint pixel.
BRUSH = list(bytes.fromhex("00007d00391bff1f6700cefffc045c033bfff0117008ffe328eb4de000"))


def result(id="r", **value):
    return {**SIZE, "id": id, "from_name": "label", "to_name": "image", "value": value}


def annotation(*results, **fields):
    return {"result": list(results), "was_cancelled": False, **fields}


def task(*annotations, image="/data/upload/1/0f6142fb-a.jpg", key="image", **fields):
    return {"data": {key: image}, "annotations": list(annotations), "predictions": [4], **fields}


def cat(**changes):
    return result(**BOX | {"rectanglelabels": ["cat"]} | changes)


def read_one(tmp_path, *results):
    return read(tmp_path, {"project.json": [task(annotation(*results))], "a.jpg": IMAGE})


@pytest.mark.parametrize(
    "address",
    [
        "/data/upload/1/0f6142fb-my_cat_1.jpg",
        "/data/local-files/?d=photos%5Cmy%20cat%20(1).jpg",
        "s3://bucket/photos/my cat (1).jpg",
        "https://example.com/my%20cat%20%281%29.jpg?signature=a/b.c",
        "/tasks/7/presign/?fileuri=" + base64.urlsafe_b64encode(b"gs://bucket/my cat (1).jpg").decode(),
    ],
)
def test_images_are_found_by_name_under_any_key(tmp_path, address):
    tasks = [task(annotation(cat()), image=address, key="photo")]
    dataset = read(tmp_path, {"project.json": tasks, "images/my cat (1).jpg": IMAGE})
    assert (dataset.format, objects(dataset), names(dataset)) == ("label-studio", CAT, {"all": ["my cat (1).jpg"]})


def test_a_rectangle_turns_about_its_top_left_corner(tmp_path):
    dataset = read_one(tmp_path, cat(x=50, rotation=90))
    assert objects(dataset) == [("cat", 10, 20, 50, 50)]
    assert rotated(dataset) == [(30, 35, 30, 40, 90)]
    assert not dataset.splits["all"].masks


@pytest.mark.parametrize("tie", [{}, {"parentID": "r"}])
def test_a_keypoint_belongs_to_its_parent_or_to_the_box_around_it(tmp_path, tie):
    dataset = read_one(tmp_path, cat(), result("p", x="20", y=50, width=0.3, keypointlabels=["nose"]) | tie)
    assert (objects(dataset), keypoints(dataset)) == (CAT, [{"nose": (20, 40, 2)}])


def test_polygons_ellipses_and_keypoints(tmp_path):
    polygon = result(points=[[10, 25], [40, 25], [40, 75]], polygonlabels=["cat"])
    ellipse = result(x=50, y=50, radiusX=20, radiusY=10, rotation=90, ellipselabels=["dog"])
    dataset = read_one(tmp_path, polygon, ellipse, result(x=5, y=5, width=0.3, keypointlabels=["nose"]))
    assert objects(dataset) == [*CAT, ("dog", 42, 20, 58, 60)]
    assert dataset.class_map.names == ("cat", "dog")
    assert dataset.splits["all"].masks.present.all()
    assert "shape-skipped" in codes(dataset)


def test_a_brush_mask(tmp_path):
    expected = np.zeros((80, 100), bool)
    expected[20:22, 10:40] = expected[22, 10] = True
    dataset = read_one(tmp_path, result(format="rle", rle=BRUSH, brushlabels=["cat"]))
    assert np.array_equal(bitmaps(dataset.splits["all"], 0)[0], expected)


@pytest.mark.parametrize("damaged", [BRUSH[:-4], [1, *BRUSH[1:]], [*BRUSH[:-1], 256]])
def test_a_damaged_brush_mask_is_refused(tmp_path, damaged):
    tasks = [task(annotation(result(rle=damaged, brushlabels=["cat"])))]
    assert "brush mask is damaged" in refusal(tmp_path, {"project.json": tasks, "a.jpg": IMAGE})


@pytest.mark.parametrize("shape", [BOX, {}])
def test_a_regions_label_may_be_a_result_of_its_own(tmp_path, shape):
    results = result(**BOX), result(**shape, choices=["blurred"]), result(**shape, labels=["cat"])
    assert objects(read_one(tmp_path, *results, result("whole", choices=["night"]))) == CAT


def test_one_annotation_counts_and_tasks_with_none_are_not_background(tmp_path):
    dog = cat(rectanglelabels=["dog"])
    tasks = [
        task(annotation(cat(), updated_at="2024-02"), annotation(dog, updated_at="2024-01"), image="a.jpg"),
        task(annotation(cat(), ground_truth=True), annotation(dog, updated_at="2024-01"), image="b.jpg"),
        task(annotation(), image="empty.jpg"),
        task(annotation(dog, was_cancelled=True), image="skipped.jpg"),
        task(image="new.jpg", predictions=[annotation(dog)]),
    ]
    dataset = read(tmp_path, {"project.json": tasks, **{one["data"]["image"]: IMAGE for one in tasks}})
    assert (objects(dataset), names(dataset)) == (2 * CAT, {"all": ["a.jpg", "b.jpg", "empty.jpg"]})
    assert [codes(dataset).count(code) for code in ("several-annotations", "image-unlabelled")] == [2, 2]


def test_predictions_are_read_where_nothing_is_annotated(tmp_path):
    tasks = [task(predictions=[{"result": [cat() | {"score": 0.5}]}])]
    dataset = read(tmp_path, {"project.json": tasks, "a.jpg": IMAGE})
    assert (objects(dataset), dataset.splits["all"].scores.tolist()) == (CAT, [0.5])
    assert "labels-are-predictions" in codes(dataset)


def test_an_annotation_from_a_target_storage(tmp_path):
    assert (
        objects(read(tmp_path, {"7.json": annotation(cat(), task={"data": {"image": "a.jpg"}}), "a.jpg": IMAGE})) == CAT
    )


def test_json_min(tmp_path):
    records = [
        {"img": "a.jpg", "id": 1, "box": [BOX | SIZE], "kind": [BOX | SIZE | {"labels": [name]}], "updated_at": day}
        for name, day in (("cat", "2024-02"), ("dog", "2024-01"))
    ]
    records += [{"img": "b.jpg", "id": 2, "annotation_id": 9, "lead_time": 1}]
    records += [{"img": "c.jpg", "id": 3, "annotation_id": None}]
    dataset = read(tmp_path, {"project.json": records, "a.jpg": IMAGE, "b.jpg": IMAGE, "c.jpg": IMAGE})
    assert (objects(dataset), names(dataset)) == (CAT, {"all": ["a.jpg", "b.jpg"]})


def test_video_and_several_images_are_refused(tmp_path):
    video = [task(annotation(result(sequence=[BOX], labels=["cat"])), image="a.mp4", key="video")]
    assert "video rectangles" in refusal(tmp_path, {"project.json": video})
    pair = [task(annotation(cat()), data={"left": "a.jpg", "right": "b.jpg"})]
    assert "several images, in 'left', 'right'" in refusal(tmp_path, {"project.json": pair})


def test_a_task_saved_alone_is_not_coco(tmp_path):
    assert objects(read(tmp_path, {"7.json": task(annotation(cat())), "a.jpg": IMAGE})) == CAT


def test_its_csv(tmp_path):
    cell = json.dumps([BOX | SIZE | {"rectanglelabels": ["cat"]}]).replace('"', '""')
    rows = f'annotation_id,id,image,label\n1,1,/data/upload/1/0f6142fb-a.jpg,"{cell}"\n,2,b.jpg,\n3,3,c.jpg,\n'
    dataset = read(tmp_path, {"project.csv": rows} | dict.fromkeys(["a.jpg", "b.jpg", "c.jpg"], IMAGE))
    assert (dataset.format, objects(dataset), names(dataset)) == ("label-studio", CAT, {"all": ["a.jpg", "c.jpg"]})
