import numpy as np
import pytest

from foveal.core.classes import ClassMap
from foveal.core.instances import Instances
from foveal.geometry import MASKS
from foveal.geometry.boxes import xyxy_to_xywh
from foveal.geometry.masks import Rle, mask_array
from foveal.metrics.detection import score_detections
from foveal.metrics.errors import Error, Errors
from foveal.metrics.matching import NONE, match
from foveal.metrics.suspects import find_suspects
from tests.metrics.oracle import pycocotools_scores


def objects(*rows, crowd=None):
    """Squares of 10 px in a row, each as (left, class) or (left, class, score)."""
    left, classes, *scores = np.array(rows, float).reshape(len(rows), -1).T if rows else np.zeros((3, 0))
    boxes = np.column_stack([left, 0 * left, left + 10, 0 * left + 10])
    return Instances(boxes, classes, *scores, crowd=crowd)


def errors_of(truth, found, class_count=2):
    return Errors.of(match([truth], [found]), class_count)


def test_each_kind_is_told_from_the_others():
    truth = objects((0, 0), (100, 0), (200, 1), (300, 1), (400, 0), (500, 0), crowd=[0, 0, 0, 0, 0, 1])
    found = objects((0, 0, 0.9), (1, 0, 0.8), (105, 0, 0.7), (200, 0, 0.6), (305, 0, 0.5), (409, 0, 0.4), (503, 0, 0.3))
    errors, everything = errors_of(truth, found), np.ones(7, bool)
    kinds = [NONE, Error.DUPLICATE, Error.LOCATION, Error.CLASS, Error.BOTH, Error.BACKGROUND, NONE]
    assert errors.kinds.tolist() == kinds
    assert errors.targets.tolist() == [NONE, NONE, 1, 2, NONE, NONE, NONE]
    assert np.flatnonzero(errors.missed(everything)).tolist() == [3, 4]
    assert np.flatnonzero(errors.missed(found.scores > 0.65)).tolist() == [2, 3, 4]


# Of the 101 recalls, 51 are at most a half.
@pytest.mark.parametrize(
    ("truth", "found", "ap50", "lost"),
    [
        ([(0, 0), (100, 0)], [(0, 0, 0.9)], 51 / 101, {Error.MISSED: 50 / 101}),
        ([(0, 0)], [(50, 0, 0.9), (0, 0, 0.8)], 1 / 2, {Error.BACKGROUND: 1 / 2}),
        ([(0, 0), (100, 0)], [(0, 0, 0.9), (1, 0, 0.8), (100, 0, 0.7)], 253 / 303, {Error.DUPLICATE: 50 / 303}),
        ([(0, 0), (100, 0)], [(105, 0, 0.9), (0, 0, 0.8)], 51 / 202, {Error.LOCATION: 151 / 202}),
        # Two poor boxes on one object give one hit, and a poor box on a found object gives none.
        (
            [(0, 0), (100, 0)],
            [(5, 0, 0.9), (6, 0, 0.8), (105, 0, 0.7), (100, 0, 0.6)],
            51 / 404,
            {Error.LOCATION: 353 / 404},
        ),
        ([(0, 0), (100, 1)], [(100, 0, 0.9), (0, 0, 0.8)], 1 / 4, {Error.CLASS: 3 / 4}),
        ([(0, 0), (100, 1)], [(105, 0, 0.9), (0, 0, 0.8), (100, 1, 0.7)], 3 / 4, {Error.BOTH: 1 / 4}),
        # An object goes to its most confident error, whatever the kind.
        ([(0, 0)], [(5, 0, 0.9), (0, 1, 0.8)], 0, {Error.LOCATION: 1}),
        ([(0, 0), (100, 1)], [], 0, {Error.MISSED: 1}),
        ([], [(0, 0, 0.9)], 0, {}),
    ],
)
def test_lost_ap_is_as_worked_by_hand(truth, found, ap50, lost):
    errors = errors_of(objects(*truth), objects(*found))
    assert errors.ap50 == pytest.approx(ap50)
    assert errors.lost_ap() == pytest.approx(dict.fromkeys(Error, 0) | lost)


def random_images(seed, predictions):
    """With crowds, ties in score and in IoU, images without objects, and a class that has none."""
    random, truth, found = np.random.default_rng(seed), [], []
    for count in (0, *random.integers(1, 9, 5)):
        corners = random.integers(0, 30, (count + 1, 2))
        boxes = np.hstack([corners, corners + random.integers(8, 20, (count + 1, 2))])
        classes, copied = random.integers(0, 2, count + 1), random.integers(0, count + 1, predictions)
        truth.append(Instances(boxes[:count], classes[:count], crowd=random.random(count) < 0.15))
        guessed = np.where(random.random(predictions) < 0.8, classes[copied], random.integers(0, 3, predictions))
        moved = (boxes[copied] + random.integers(-3, 4, (predictions, 4))).clip(min=0)
        found.append(Instances(moved, guessed, random.random(predictions).round(2)))
    return truth, found


def as_coco(images):
    return [
        {"image_id": image, "category_id": int(own.classes[row]), "bbox": box, "area": box[2] * box[3]}
        | ({"iscrowd": int(own.crowd[row])} if own.scores is None else {"score": float(own.scores[row])})
        for image, own in enumerate(images)
        for row, box in enumerate(xyxy_to_xywh(own.boxes).tolist())
    ]


@pytest.mark.parametrize(("seed", "predictions"), [(0, 6), (1, 12), (2, 30), (3, 600)])
def test_ap50_is_that_of_pycocotools(seed, predictions):
    truth, found = random_images(seed, predictions)
    labels = {
        "images": [{"id": image} for image in range(len(truth))],
        "categories": [{"id": index} for index in range(3)],
        "annotations": [label | {"id": number} for number, label in enumerate(as_coco(truth), 1)],
    }
    expected = pycocotools_scores(labels, as_coco(found))["AP50"]
    assert Errors.of(match(truth, found), 3).ap50 == pytest.approx(expected, abs=1e-9)


def test_by_masks_ap50_is_the_mask_score():
    def masked(images, bare_share):
        random, (y, x) = np.random.default_rng(0), np.mgrid[:56, :56]

        def half(box):
            inside = (x >= box[0]) & (x < box[2]) & (y >= box[1]) & (y < box[3])
            return Rle.from_bitmap(inside & (x - box[0] >= y - box[1] - random.integers(8)))

        rows = ([None if random.random() < bare_share else half(box) for box in own.boxes] for own in images)
        return [own.replace(masks=mask_array(masks)) for own, masks in zip(images, rows, strict=True)]

    (truth, found), sizes = random_images(1, 12), np.full((6, 2), 56)
    truth, found = masked(truth, 0.2), masked(found, 0)
    scores = score_detections(truth, found, ClassMap.numbered("abc"), sizes)
    assert scores["segm"]["AP50"] != pytest.approx(scores["bbox"]["AP50"])
    assert Errors.of(match(truth, found, MASKS, sizes), 3).ap50 == pytest.approx(scores["segm"]["AP50"], abs=1e-9)


def test_suspects_are_what_the_labels_lack_or_contradict():
    truth = objects((0, 0), (100, 1), (300, 0), (400, 0), (600, 0), crowd=[0, 0, 0, 0, 1])
    found = objects(
        *((0, 0, 0.95), (1, 0, 0.9), (0, 1, 0.85)),  # right; its duplicate; a second guess at its class
        *((100, 0, 0.8), (100, 1, 0.1)),  # mislabelled
        *((200, 1, 0.9), (201, 0, 0.7)),  # unlabelled, twice
        (305, 0, 0.9),  # only badly placed
        *((500, 0, 0.2), (600, 0, 0.9)),  # of low confidence; in a crowd
    )
    suspects = find_suspects(match([objects(), truth], [objects(), found]), 0.3)
    assert [suspect[1:] for suspect in suspects] == [(1, 5, NONE), (1, 3, 1), (1, 7, NONE)]
    assert [suspect.suspicion for suspect in suspects] == pytest.approx([0.9, 0.7, 0.6])
