import numpy as np
import pytest

from foveal import Instances
from foveal.core.classes import ClassMap
from foveal.geometry.masks import Patch, Polygons, mask_array
from foveal.metrics.detection import deciding_score, score_detections
from tests.metrics.oracle import NAMES, pycocotools_scores

CLASSES = ClassMap.numbered(["a", "b"])


def random_case(seed):
    """True polygons, some of them crowds, and predictions that are those with their corners moved."""
    random, truth, found = np.random.default_rng(seed), [], []
    sizes = random.integers(150, 260, (8, 2))
    for size, count in zip(sizes.tolist(), random.integers(0, 6, len(sizes)), strict=True):
        corners = np.array([[0, 0], [1, 0.2], [0.8, 1], [0.1, 0.9]])
        rings = [(random.uniform(0, 60, 2) + corners * random.uniform(10, 150)).round(2) for _ in range(count)]
        picks = random.integers(count, size=12) if count else []
        guesses = [Polygons((rings[pick] + random.uniform(-5, 5, (4, 2)),)).to_rle(*size) for pick in picks]
        masks, classes = [Polygons((ring,)) for ring in rings], random.integers(2, size=count)
        boxes, areas = [mask.to_rle(*size).box() for mask in masks], [mask.to_rle(*size).area() for mask in masks]
        truth.append(Instances(boxes, classes, masks=mask_array(masks), areas=areas, crowd=random.random(count) < 0.15))
        boxes = [mask.box() for mask in guesses]
        found.append(Instances(boxes, classes[picks], random.random(len(picks)), mask_array(guesses)))
    return truth, found, sizes


@pytest.mark.parametrize("seed", range(4))
def test_mask_scores_equal_pycocotools(seed):
    truth, found, sizes = random_case(seed)

    def rows(images):
        for image, objects in enumerate(images):
            for one in map(objects.__getitem__, range(len(objects))):
                yield one, {"image_id": image, "category_id": int(one.classes[0])}

    labels = {
        "images": [{"id": index, "height": size[0], "width": size[1]} for index, size in enumerate(sizes.tolist())],
        "categories": [{"id": 0}, {"id": 1}],
        "annotations": [
            row
            | {"id": number, "area": float(one.areas[0]), "iscrowd": int(one.crowd[0])}
            | {"segmentation": [one.masks[0].rings[0].ravel().tolist()]}
            for number, (one, row) in enumerate(rows(truth), 1)
        ],
    }
    results = [
        row | {"score": float(one.scores[0]), "segmentation": one.masks[0].to_coco()} for one, row in rows(found)
    ]
    metrics = score_detections(truth, found, CLASSES, sizes)
    expected = pycocotools_scores(labels, results, kind="segm")
    assert {name: metrics["segm"][name] for name in NAMES} == pytest.approx(expected, abs=1e-9)
    assert deciding_score(metrics) == metrics["segm"]["AP"] != metrics["bbox"]["AP"]


def test_an_object_with_no_mask_is_neither_missed_nor_a_false_alarm():
    boxes, sizes = [[0, 0, 10, 10], [20, 20, 30, 30]], np.array([[40, 40]])
    masks = [Patch(box[0], box[1], np.eye(10, dtype=bool)) for box in boxes]
    truth = Instances(boxes, [0, 0], masks=mask_array([masks[0], None]))
    found = Instances(boxes, [0, 0], [0.5, 0.9], mask_array(masks))
    for guesses in (found, found[:1]):
        assert score_detections([truth], [guesses], CLASSES, sizes)["segm"]["AP"] == pytest.approx(1)
    assert score_detections([truth], [found[:0]], CLASSES, sizes)["segm"]["AP"] == 0
    mostly_boxes = score_detections([truth, truth[1]], [found, found[:0]], CLASSES, sizes.repeat(2, axis=0))
    assert deciding_score(mostly_boxes) == mostly_boxes["bbox"]["AP"] < mostly_boxes["segm"]["AP"]
    assert "segm" not in score_detections([truth], [found.replace(masks=None)], CLASSES, sizes)


def test_class_agnostic_scores_merge_classes_and_add_corloc():
    truth = Instances([[0, 0, 10, 10]], [0])
    top_on_it = Instances([[20, 20, 30, 30], [0, 0, 10, 20]], [1, 1], [0.3, 0.8])
    top_off_it = top_on_it.replace(scores=[0.8, 0.3])
    images = [truth, truth, truth, truth[:0]], [top_on_it, top_off_it, top_on_it[:0], top_on_it]
    plain, merged = (score_detections(*images, CLASSES, class_agnostic=on)["bbox"] for on in (False, True))
    assert (plain["AP50"], "CorLoc" in plain) == (0, False)
    assert merged["CorLoc"] == pytest.approx(1 / 3)
    # By falling score: right, wrong, wrong (0.8); wrong, right, wrong (0.3). Of three objects, two are found.
    assert merged["AP50"] == pytest.approx((34 * 1 + 33 * 2 / 5) / 101)
