"""Sorts objects by their embeddings, so that a user can name a group instead of each object."""

import math
import warnings

import cv2
import numpy as np
from scipy.cluster.vq import kmeans2
from torch import Tensor

from foveal.core.instances import Instances
from foveal.geometry.arrays import Floats, Ints

_MOST_GROUPS = 30
_TRIES = 5


def embed(objects: Instances, tokens: Tensor) -> Floats:
    """(N, C) unit vectors: the mean of the last of the (L, H, W, C) tokens under each mask."""
    assert objects.masks is not None
    last = tokens[-1].numpy(force=True)
    means = np.zeros((len(objects), last.shape[2]), np.float32)
    for mean, mask in zip(means, objects.masks, strict=True):
        patch = mask.to_patch(mask.height, mask.width)
        cells = np.array([last.shape[1] / mask.width, last.shape[0] / mask.height] * 2) * patch.box()
        (left, top), (right, bottom) = np.floor(cells[:2]).astype(int), np.ceil(cells[2:] - 1e-6).astype(int)
        weights = cv2.resize(patch.bitmap.astype(np.float32), (right - left, bottom - top), None, 0, 0, cv2.INTER_AREA)
        mean[:] = np.tensordot(weights + 1e-6, last[top:bottom, left:right], 2)
    return _unit(means)


def group(vectors: Floats, count: int | None, seed: int) -> list[Ints]:
    """The indices of each group, the largest group first and in each the most typical member.

    By default there are more groups than there are likely to be classes: two groups can be given one name, but one
    group cannot be given two.
    """
    distinct = len(np.unique(vectors, axis=0))
    count = min(distinct, count or min(_MOST_GROUPS, math.ceil(math.sqrt(len(vectors) / 2))))
    if not count:
        return []
    random, tries = np.random.default_rng(seed), []
    for _ in range(_TRIES):
        with warnings.catch_warnings(action="ignore"):  # of a group that ends up empty, which is simply left out
            centres, members = kmeans2(vectors, count, iter=20, minit="++", seed=random)
        tries.append((np.square(vectors - centres[members]).sum(axis=1), members))
    distances, members = min(tries, key=lambda attempt: attempt[0].sum())
    order = np.argsort(distances, kind="stable")
    return sorted((order[members[order] == number] for number in np.unique(members)), key=len, reverse=True)


def _unit(vectors: Floats) -> Floats:
    scaled: Floats = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    return scaled
