"""Foveal 0.1 read rotated boxes as polygons and left keypoints out. Its runs still find their data unchanged."""

import pytest

from foveal.training.data import read_recorded_data
from foveal.training.options import Request
from tests.label_sets import IMAGE, coco, cvat_image, labelme, make

_POSED = coco({"keypoints": [15, 24, 2, 35, 24, 1]}, {"bbox": None, "keypoints": [50, 24, 2, 65, 44, 1]})
_TURNED = '<box label="cat" xtl="30.3" ytl="35" xbr="70" ybr="45.7" rotation="33.3"/>'
_GROUP = {"group_id": 1}
SETS = {
    "coco keypoints": {"a.json": _POSED},
    "yolo poses": {"labels/a.txt": "0 0.25 0.5 0.3 0.5 0.15 0.3 2 0.35 0.3 1"},
    "yolo oriented": {"labels/a.txt": "0 0.45 0.3125 0.65 0.5625 0.55 0.6875 0.35 0.4375"},
    "yolo rectangles": {"labels/a.txt": "0 0.1 0.25 0.4 0.25 0.4 0.75 0.1 0.75"},
    "cvat": {"annotations.xml": cvat_image(_TURNED + '<box label="cat" xtl="1" ytl="2" xbr="9" ybr="9"/>')},
    "labelme": {
        "a.json": labelme(
            ("rotation", [[45, 25], [65, 45], [55, 55], [35, 35]]),
            ("rectangle", [[10, 20], [40, 20], [40, 60], [10, 60]], _GROUP),
            ("point", [[15, 30]], {"label": "nose"} | _GROUP),
        )
    },
}
RECORDED = {
    "coco keypoints": ("eb7a6078c7d71ae1", "3af3b2bde6766b3a"),
    "yolo poses": ("21a0107ac7262c18", "3af3b2bde6766b3a"),
    "yolo oriented": ("21a0107ac7262c18", "90c17c1ca847ead3"),
    "yolo rectangles": ("21a0107ac7262c18", "7562f84a2302c031"),
    "cvat": ("08713bd43dc330e2", "abff726c3ed02c42"),
    "labelme": ("08713bd43dc330e2", "7c268166357ab46c"),
}
"""The digests of the classes and of the labels, as that release gives them."""


@pytest.mark.parametrize("name", SETS)
def test_a_released_run_gets_its_data_as_it_was_and_a_new_one_as_it_is(tmp_path, name):
    request = Request(data=str(make(tmp_path, SETS[name] | {"a.jpg": IMAGE})), val="none")
    today = read_recorded_data(request, None, {}).fingerprint()
    then = {"train": today["train"] | dict(zip(("classes", "labels"), RECORDED[name], strict=True))}
    edited = {"train": then["train"] | {"labels": "0" * 16}}
    assert then != today
    found = [read_recorded_data(request, None, recorded).fingerprint() for recorded in (then, today, edited)]
    assert found == [then, today, today]
