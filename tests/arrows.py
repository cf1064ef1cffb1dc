"""Pictures of slanted bars, labelled with rotated boxes and with a keypoint at each end, which has its own colour."""

import cv2
import numpy as np

from foveal import Instances
from foveal.core.classes import ClassMap
from foveal.geometry.rotated import corners_of, hulls_of
from foveal.geometry.skeleton import Skeleton

CLASSES = ClassMap(("a", "b"), (1, 2), Skeleton(("left", "right"), links=((0, 1),), pairs=((0, 1),)))
BODY, ENDS = ((255, 255, 255), (0, 255, 0)), ((255, 0, 0), (0, 0, 255))


def arrows(random, size, centres, length=(20, 26), width=(8, 11)):
    """One picture, with a bar about each centre, and its labels."""
    count, image = len(centres), np.zeros((*size, 3), np.uint8)
    sides = random.uniform(*length, count), random.uniform(*width, count)
    turned = np.column_stack([centres + random.uniform(-2, 2, (count, 2)), *sides, random.uniform(-3.1, 3.1, count)])
    reach = (turned[:, 2] - turned[:, 3])[:, None] / 2 * np.column_stack([np.cos(turned[:, 4]), np.sin(turned[:, 4])])
    points, classes = np.stack([turned[:, :2] - reach, turned[:, :2] + reach], axis=1), np.arange(count) % 2
    for box, ends, kind in zip(turned, points, classes, strict=True):
        cv2.fillPoly(image, [_fixed(corners_of(box))], BODY[kind], shift=4)
        for point, colour in zip(ends, ENDS, strict=True):
            cv2.circle(image, _fixed(point).tolist(), round(box[3] * 6), colour, -1, shift=4)
    keypoints = np.dstack([points, np.full((count, 2), 2)])
    return image, Instances(hulls_of(turned), classes, keypoints=keypoints, rotated_boxes=turned, class_map=CLASSES)


def _fixed(points):
    return np.round((points - 0.5) * 16).astype(np.int32)
