import pytest

from tests.label_sets import IMAGE, codes, objects, read, refusal, via

SHAPES = [
    {"name": "polygon", "all_points_x": [10, 40, 40], "all_points_y": [20, 20, 60]},
    {"name": "circle", "cx": 50, "cy": 40, "r": 10},
    {"name": "point", "cx": 1, "cy": 1},
]


@pytest.mark.parametrize("form", ["list", "map", "project"])
def test_regions_are_a_list_or_a_map(tmp_path, form):
    labels = via(*SHAPES, attributes={"animal": {"cat": True}})
    if form == "map":
        labels["a.jpg123"]["regions"] = dict(enumerate(labels["a.jpg123"]["regions"]))
    labels = {"_via_settings": {}, "_via_img_metadata": labels} if form == "project" else labels
    dataset = read(tmp_path, {"train/via_region_data.json": labels, "train/a.jpg": IMAGE})
    assert objects(dataset, "train") == [("cat", 10, 20, 40, 60), ("cat", 40, 30, 60, 50)]
    assert codes(dataset) == ["shape-skipped"]


def test_the_csv_export(tmp_path):
    rows = "#filename,file_size,region_shape_attributes,region_attributes\n"
    rows += 'a.jpg,1,"{""name"":""rect"",""x"":1,""y"":2,""width"":3,""height"":4}","{}"\n'
    assert objects(read(tmp_path, {"via.csv": rows, "a.jpg": IMAGE})) == [("object", 1, 2, 4, 6)]


def test_the_class_attribute_is_not_guessed(tmp_path):
    labels = via(*SHAPES, attributes={"animal": "cat", "colour": "red"})
    assert "'animal', 'colour' could be the class" in refusal(tmp_path, {"via.json": labels, "a.jpg": IMAGE})


def project(*shapes, kind=2):
    return {
        "project": {"vid_list": ["5"]},
        "attribute": {"1": {"aname": "animal", "anchor_id": "FILE1_Z0_XY1", "options": {"0": "dog", "1": "cat"}}},
        "file": {"3": {"fid": "3", "fname": "a.jpg", "type": kind}},
        "metadata": {f"5_{at}": {"vid": "5", "z": [], "xy": xy, "av": {"1": "1"}} for at, xy in enumerate(shapes)},
        "view": {"5": {"fid_list": ["3"]}},
    }


@pytest.mark.parametrize(
    "shape",
    [
        [2, 10, 20, 40, 40],
        [3, 30, 40, 20],
        [4, 30, 40, 20, 20],
        [7, 10, 20, 50, 20, 50, 60],
        [8, 10, 30, 25, 20, 50, 45, 33, 60],
        [9, 10, 40, 30, 20, 42, 56],
    ],
)
def test_a_project_of_version_3(tmp_path, shape):
    dataset = read(tmp_path, {"via_project.json": project(shape, [], [1, 5, 5]), "a.jpg": IMAGE})
    assert (objects(dataset), codes(dataset)) == ([("cat", 10, 20, 50, 60)], ["shape-skipped"])


def test_a_project_of_video_is_refused(tmp_path):
    assert "video or audio" in refusal(tmp_path, {"via_project.json": project([2, 1, 2, 3, 4], kind=4)})
