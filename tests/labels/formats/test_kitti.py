import pytest

from tests.label_sets import IMAGE, codes, names, objects, read, refusal

CAR = "Car 0.00 0 -1.57 20.00 10.00 60.00 50.00 1.50 1.60 3.70 2.90 1.50 13.70 -1.49\n"
ZEROS = " 0 0 0 20 10 60 50 0 0 0 0 0 0 0"
DONT_CARE = "DontCare -1 -1 -10 70 5 90 25 -1 -1 -1 -1000 -1000 -1000 -10\n"


@pytest.mark.parametrize(
    ("labels", "images"),
    [
        ("training/label_2", "training/image_2"),
        ("labels", "images"),
        ("labels", "data"),
        ("default/label_2/x", "default/image_2/x"),
    ],
)
def test_every_layout(tmp_path, labels, images):
    dataset = read(tmp_path, {f"{labels}/0.txt": CAR, f"{images}/0.png": IMAGE})
    assert (dataset.format, objects(dataset), codes(dataset)) == ("kitti", [("Car", 20, 10, 60, 50)], [])
    assert not next(iter(dataset.splits.values())).masks


@pytest.mark.parametrize("name", ["car", "traffic light", "speed 30", "class 1", "3"])
@pytest.mark.parametrize("score", ["", " 0.75", " -1"])
def test_names_and_scores_are_told_apart(tmp_path, name, score):
    dataset = read(tmp_path, {"labels/a.txt": name + ZEROS + score, "images/a.jpg": IMAGE})
    scores = dataset.splits["all"].scores
    assert objects(dataset) == [(name, 20, 10, 60, 50)]
    assert (scores if scores is None else scores.tolist()) == ([0.75] if score == " 0.75" else None)


@pytest.mark.parametrize("as_objects", [False, True])
def test_dont_care_is_ignored_for_every_class_and_is_none(tmp_path, as_objects):
    files = {"label_2/a.txt": DONT_CARE + CAR + "Van 0 0 0 1 1 9 9" + " 0" * 7, "image_2/a.png": IMAGE}
    dataset = read(tmp_path, files, crowds_as_objects=as_objects)
    ignored = [row for row, crowd in zip(objects(dataset), dataset.splits["all"].crowd, strict=True) if crowd]
    assert dataset.class_map.names == ("Car", "Van")
    assert ignored == [("Car", 70, 5, 90, 25), ("Van", 70, 5, 90, 25)]


def test_the_benchmark_as_it_is_downloaded(tmp_path):
    files = {"ImageSets/train.txt": "000\n", "ImageSets/val.txt": "001\n", "ImageSets/test.txt": "000\n"}
    for stem in ("000", "001"):
        files |= {f"{part}/image_{camera}/{stem}.png": IMAGE for part in ("training", "testing") for camera in (2, 3)}
        files |= {f"training/label_2/{stem}.txt": CAR, f"training/calib/{stem}.txt": "P0:" + " 707.0" * 12}
    dataset = read(tmp_path, files)
    assert names(dataset) == {"train": ["000.png"], "val": ["001.png"]}
    assert dataset.splits["val"].path(0) == tmp_path / "training/image_2/001.png"
    assert "several-formats" not in codes(dataset)


def test_yolo_polygons_of_as_many_numbers_stay_yolo(tmp_path):
    row = "0 0 0 0.5 0.1 0.9 0.2 0.9 0.9 0.5 0.8 0.2 0.7 0.1 0.3"
    assert read(tmp_path, {"labels/a.txt": row, "images/a.jpg": IMAGE}).format == "yolo"


@pytest.mark.parametrize(("row", "cause"), [("Car 0 0 0 1 2", "line 2: has 6 fields"), ("0 1 " + CAR, "tracking")])
def test_other_rows_are_refused(tmp_path, row, cause):
    assert cause in refusal(tmp_path, {"labels/a.txt": CAR + row, "images/a.jpg": IMAGE})
