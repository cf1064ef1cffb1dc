"""Keypoints as label files hold them: with visibilities, and only those of each object's own class."""

from dataclasses import replace

import numpy as np

from foveal.core.instances import Instances
from foveal.geometry import KEYPOINTS
from foveal.geometry.arrays import Floats
from foveal.labels.dataset import Split
from foveal.labels.intake.points import visibilities


def with_visibilities(split: Split) -> Split:
    """In place of the confidences that a model's keypoints have."""
    if split.keypoints is None:
        return split
    seen = visibilities(split.keypoints[..., 2:])
    return replace(split, keypoints=np.concatenate([split.keypoints[..., :2] * (seen > 0), seen], axis=2))


def class_points(objects: Instances) -> list[tuple[tuple[str, ...], Floats]]:
    """For each object, the names of its class's points and their (k, 3) values. Empty for a set with no keypoints."""
    if not (objects.class_map and (skeleton := objects.class_map.skeleton)):
        return []
    columns = (list(skeleton.points_of(name)) for name in objects.names.tolist())
    return [
        (tuple(skeleton.names[at] for at in own), points[own])
        for own, points in zip(columns, objects.column(KEYPOINTS.of(skeleton)), strict=True)
    ]
