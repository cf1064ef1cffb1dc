import json
import math

import numpy as np
import pytest
import supervision

from foveal import Instances
from foveal.core.classes import ClassMap
from foveal.core.instances import Frame
from foveal.geometry.masks import Rle, mask_array

BITMAP = np.zeros((40, 60), bool)
BITMAP[10:20, 10:40] = True


@pytest.fixture
def found():
    return Instances(
        [[10, 10, 40, 20], [0, 0, 4, 8]],
        [1, 0],
        scores=[0.75, 0.5],
        masks=mask_array([Rle.from_bitmap(BITMAP), None]),
        track_ids=[7, -1],
        keypoints=[[[12, 14, 0.5]], [[1, 2, 1]]],
        rotated_boxes=[[25, 15, 10, 30, math.pi / 2], [0] * 5],
        class_map=ClassMap(("cat", "dög"), (5, 9)),
    )


def test_json_has_each_geometry_of_the_objects_that_have_it(found):
    line = json.loads(found.replace(frame=Frame(60, 40, np.zeros((40, 60, 3), np.uint8))).to_json())
    first, second = line.pop("objects")
    assert line == {"file": None, "frame": None, "width": 60, "height": 40, "limit_reached": False}
    assert second == {"class": "cat", "class_id": 5, "score": 0.5, "box": [0, 0, 4, 8], "keypoints": [[1, 2, 1]]}
    assert (first["class"], first["class_id"], first["track_id"]) == ("dög", 9, 7)
    assert sorted(first["corners"]) == [[10, 10], [10, 20], [40, 10], [40, 20]]
    assert (Rle.from_coco(first["mask"]).to_bitmap() == BITMAP).all()


def test_objects_that_know_no_image_and_none_at_all_convert_too(found):
    assert json.loads(found.to_json())["objects"][0]["mask"]["size"] == [40, 60]
    for empty in (Instances.empty(), found[:0]):
        assert json.loads(empty.to_json())["objects"] == [] and len(empty.to_supervision()) == 0


def test_supervision_gets_every_field_and_can_draw_them(found):
    detections = found.to_supervision()
    assert (detections.class_id.tolist(), detections.tracker_id.tolist()) == ([9, 5], [7, -1])
    assert detections["class_name"].tolist() == ["dög", "cat"] and detections.confidence.tolist() == [0.75, 0.5]
    assert (detections.mask[0] == BITMAP).all() and not detections.mask[1].any()
    assert detections[1]["keypoints"].tolist() == [[[1, 2, 1]]]
    np.testing.assert_allclose(detections["xyxyxyxy"].max(axis=1), found.boxes[:, 2:], atol=1e-4)
    for annotator in (supervision.MaskAnnotator(), supervision.OrientedBoxAnnotator()):
        assert annotator.annotate(np.zeros((40, 60, 3), np.uint8), detections)[10, 20].any()
    detections.xyxy[:] = 0
    assert found.boxes.any()
