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
