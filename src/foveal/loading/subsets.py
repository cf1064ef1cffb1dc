"""A fixed part of a split that stands for all of it."""

import numpy as np

from foveal.core.messages import counted, note
from foveal.geometry.arrays import Bools, Ints
from foveal.labels.dataset import Split
from foveal.loading.clips import Timeline

FEWEST_VALIDATION_IMAGES = 16
_LONGEST_PIECE = 150
_TURNS_TO_BACKGROUND = 4
"""Images of each class, for each one that has no objects."""
_TAUGHT_TO_REAL, _MOST_REPEATS = 3, 4


def subset(split: Split, images: int) -> Split:
    """About so many images, the same ones every time: stretches of video where it has tracks, or else any."""
    if images >= len(split):
        return split
    if (timeline := Timeline(split)).is_video:
        return split.take([image for piece in timeline.pieces(images, _LONGEST_PIECE) for image in piece])
    order = np.random.default_rng(0).permutation(len(split))
    # There must be something to score.
    first = np.isin(order, split.owners[~split.crowd]).argmax()
    return split.take(np.sort(np.roll(order, -first)[:images]))


def balanced_order(split: Split) -> Ints:
    """(I,) the images, such that the first few, however many, hold about as many of each class as they can."""
    order = np.random.default_rng(0).permutation(len(split))
    pairs = np.unique(np.stack([split.classes, order.argsort()[split.owners]])[:, ~split.crowd], axis=1)
    turns = np.full(len(split), np.inf)
    np.minimum.at(turns, pairs[1], 1 + np.arange(pairs.shape[1]) - pairs[0].searchsorted(pairs[0]))
    is_empty = np.isinf(turns)
    turns[is_empty] = _TURNS_TO_BACKGROUND * (1 + np.arange(is_empty.sum()))
    return order[np.argsort(turns, kind="stable")]


def pool_order(split: Split, is_taught: Bools) -> Ints:
    """One round of a pool of views. Real labels come before a teacher's and, where they are few, again after them."""
    order = balanced_order(split)
    real, taught = order[~is_taught[order]], order[is_taught[order]]
    repeats = min(_MOST_REPEATS, round(len(taught) / (_TAUGHT_TO_REAL * len(real))))
    return np.concatenate([real, taught, *[real] * (repeats - 1)])


def validation_sample(val: Split, share: float) -> Split:
    sample = subset(val, max(FEWEST_VALIDATION_IMAGES, round(share * len(val))))
    if len(sample) < len(val):
        note(
            f"To keep to the time, validation takes a fixed sample: {len(sample):,} of {counted(len(val), 'image')}. "
            "`foveal eval` scores them all."
        )
    return sample
