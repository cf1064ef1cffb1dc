import copy
import math

import pytest

from tests.label_sets import (
    IMAGE,
    coco,
    codes,
    cvat_image,
    cvat_video,
    labelme,
    objects,
    one_object_in_each_format,
    read,
    voc,
)

CAT = ("cat", 10, 20, 40, 60)


def with_one_bad_object(bad):
    box = '<box label="cat" xtl="{}" ytl="20" xbr="40" ybr="60"/>'
    return {
        "coco box": {"labels.json": coco({"bbox": [1, 2, bad, 4], "area": bad}, {})},
        "coco outline": {"labels.json": coco({"bbox": None, "segmentation": [[1, 2, 9, 2, bad, 9]]}, {})},
        "voc": {"a.xml": voc(("cat", 1, bad, 5, 6), CAT)},
        "cvat box": {"annotations.xml": cvat_image(box.format(bad) + box.format(10))},
        "cvat outline": {
            "annotations.xml": cvat_image(f'<polygon label="cat" points="1,2;9,2;{bad},9"/>' + box.format(10))
        },
        "labelme": {"a.json": labelme(("rectangle", [[1, 2], [bad, 6]]), ("rectangle", [[10, 20], [40, 60]]))},
    }


@pytest.mark.parametrize("form", with_one_bad_object(0))
@pytest.mark.parametrize("bad", [math.nan, math.inf, -math.inf, None])
def test_a_coordinate_that_is_no_number_costs_only_its_object(tmp_path, form, bad):
    dataset = read(tmp_path, with_one_bad_object(bad)[form] | {"a.jpg": IMAGE})
    assert (objects(dataset), codes(dataset)) == ([CAT], ["box-invalid"])


def test_nan_in_an_outline_keeps_its_box_and_spoils_no_other_area_or_name(tmp_path):
    outlines = ([1, 2, 9, 2, math.nan, 9], [10, 20, 40, 20, 40, 60])
    labels = coco(*({"segmentation": [ring]} for ring in outlines), categories=[(1, 'a ", NaN, b')])
    dataset = read(tmp_path, {"labels.json": labels, "a.jpg": IMAGE})
    assert (dataset.splits["all"].areas.tolist(), dataset.class_map.names) == ([1200, 600], ('a ", NaN, b',))
    assert "mask-invalid" in codes(dataset)


def test_a_key_frame_that_is_no_number_spares_the_one_before(tmp_path):
    track = cvat_video((0, 5, 0, 1), (1, math.nan, 0, 1), (2, 7, 0, 1), size=3)
    dataset = read(tmp_path, {"annotations.xml": track}, require_images=False)
    assert objects(dataset) == [("cat", 5, 0, 15, 10), ("cat", 7, 0, 17, 10)]


@pytest.mark.parametrize("format", ["kitti", "dota", "via", "createml"])
def test_one_nan_costs_only_its_object(tmp_path, format):
    files = one_object_in_each_format()[format]
    ((name, content),) = ((name, content) for name, content in files.items() if content is not IMAGE)
    if format == "via":
        (regions := content["a.jpg123"]["regions"]).append(copy.deepcopy(regions[0]))
        regions[0]["shape_attributes"]["y"] = math.nan
    elif format == "createml":
        (boxes := content[0]["annotations"]).append(copy.deepcopy(boxes[0]))
        boxes[0]["coordinates"]["y"] = None
    else:
        files[name] = content.replace("20", "nan") + content
    dataset = read(tmp_path, files)
    assert (dataset.format, objects(dataset), codes(dataset)) == (format, [("cat", 10, 20, 40, 60)], ["box-invalid"])
