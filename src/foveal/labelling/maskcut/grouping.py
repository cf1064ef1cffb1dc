"""Sorts objects by their embeddings, so that a user can name a group instead of each object."""

import math
import warnings

import numpy as np
from scipy.cluster.vq import kmeans2

from foveal.core.instances import Instances
from foveal.geometry.arrays import Floats, Ints
from foveal.labelling.maskcut.patches import coverage

_MOST_GROUPS = 30
_TRIES = 5


def embed(objects: Instances, tokens: Floats) -> Floats:
    """(N, C) unit vectors: the mean of the (H, W, C) tokens under each mask."""
    return _unit(np.tensordot(coverage(objects, tokens.shape[:2]) + 1e-9, tokens, 2))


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
