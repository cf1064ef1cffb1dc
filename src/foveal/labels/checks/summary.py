"""The counts that `check` and `convert` report for a split."""

import msgspec
import numpy as np

from foveal.geometry import GEOMETRIES
from foveal.labels.dataset import Split

_SIZE_LIMITS = (32**2, 96**2)


class SplitSummary(msgspec.Struct, frozen=True):
    images: int
    objects: int
    """Crowds included."""
    masks: int
    """How many objects have one. So for the next two."""
    rotated_boxes: int
    keypoints: int
    classes: dict[str, int]
    sizes: dict[str, int]
    """How many objects are `small`, `medium` and `large` by COCO's limits, where the image's size is known."""
    sequences: int
    tracks: int


def summarise_split(split: Split) -> SplitSummary:
    counts = np.bincount(split.classes, minlength=len(split.class_map)).tolist()
    # Without an image, pixels are still pixels; only fractions have no size.
    measured = (split.sizes[split.owners, 0] > 0) | (split.boxes.max(axis=1, initial=0) > 1)
    sizes = np.bincount(np.digitize(split.areas[measured], _SIZE_LIMITS), minlength=3).tolist()
    tracks = 0
    if split.track_ids is not None:
        sequences = 0 * split.owners if split.sequence_indices is None else split.sequence_indices[split.owners]
        tracks = len(np.unique(np.stack([sequences, split.track_ids], axis=1)[split.track_ids >= 0], axis=0))
    return SplitSummary(
        images=len(split),
        objects=len(split.boxes),
        **{own.field: int(split.present(own).sum()) for own in GEOMETRIES[1:]},
        classes=dict(zip(split.class_map.names, counts, strict=True)),
        sizes=dict(zip(("small", "medium", "large"), sizes, strict=True)),
        sequences=len(split.sequences),
        tracks=tracks,
    )
