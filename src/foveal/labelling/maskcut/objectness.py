"""How much a set of patches looks like one whole object, from cues that need no labels."""

from typing import Generic, NamedTuple, TypeVar

import numpy as np
from scipy import ndimage

from foveal.geometry.arrays import Bools, Floats
from foveal.labelling.maskcut.graph import PatchGraph

T = TypeVar("T")
_RING = 2
"""Patches around a proposal that count as its surroundings."""
_ALIKE, _LEAST_LEAK = 0.3, 0.01
_TINY = 1e-6


class Cues(NamedTuple, Generic[T]):
    saliency: T
    """By how much it is more salient than its surroundings."""
    like_surroundings: T
    """The cosine of its mean token with theirs."""
    like_rim: T
    """The same with the picture's rim, which is mostly background."""
    leak: T
    """The logarithm of the links between alike patches that cross its edge, over those within it. A part leaks."""
    sides: T
    """How many of the picture's four it touches."""
    off_centre: T
    """Its box's distance from the middle, in the picture's sides."""
    fill: T
    """The share of its box that it covers."""


_WEIGHTS = Cues(saliency=1, like_surroundings=-4.5, like_rim=-5, leak=-1, sides=-1.5, off_centre=-6, fill=2.5)
_FOREGROUND_WEIGHT, _NEUTRAL_DICE = 12.0, 0.4


def objectness(proposals: Bools, graph: PatchGraph, foreground: Floats | None = None) -> Floats:
    """The (P,) log odds that each of (P, N) proposals is an object, given perhaps an (H, W) map of the foreground."""
    grids, inside = graph.on_grid(proposals), proposals.astype(np.float32)
    around = ndimage.maximum_filter(grids, 2 * _RING + 1, axes=(1, 2))[:, graph.picture] - inside
    log_odds = np.array(_WEIGHTS) @ np.array(_cues(inside, around, graph))
    if foreground is not None:
        log_odds += _FOREGROUND_WEIGHT * (_local_dice(inside, around, foreground[graph.picture]) - _NEUTRAL_DICE)
    return np.asarray(log_odds)


def _cues(inside: Floats, around: Floats, graph: PatchGraph) -> Cues[Floats]:
    """From the (P, N) patches of each proposal and of its surroundings. Each is (P,)."""
    grids, sides, own = graph.on_grid(inside), graph.sides(), _unit(inside @ graph.tokens)
    links = inside @ (graph.similarity > _ALIKE)
    (left, right), (top, bottom) = _extent(grids.max(axis=1)), _extent(grids.max(axis=2))
    return Cues(
        saliency=_mean(inside, graph.saliency) - _mean(around, graph.saliency),
        like_surroundings=np.vecdot(own, _unit(around @ graph.tokens)),
        like_rim=np.vecdot(own, _unit(((1 - inside) * sides.any(axis=0)) @ graph.tokens)),
        leak=np.log(np.vecdot(links, around) / np.vecdot(links, inside) + _LEAST_LEAK),
        sides=(inside @ sides.T > 0).sum(axis=1),
        off_centre=np.hypot(left + right - 1, top + bottom - 1) / 2,
        fill=grids.mean(axis=(1, 2)) / ((right - left) * (bottom - top)),
    )


def _local_dice(inside: Floats, around: Floats, foreground: Floats) -> Floats:
    """With the foreground nearby alone, so that an object loses nothing for the others in its image."""
    nearby = (inside + around) @ np.square(foreground) / (foreground.max() + _TINY)
    return np.asarray(2 * (inside @ foreground) / (inside.sum(axis=1) + nearby))


def _extent(taken: Floats) -> tuple[Floats, Floats]:
    """Where the ones in each of (P, L) rows begin and end, from 0 to 1."""
    return taken.argmax(axis=1) / taken.shape[1], 1 - taken[:, ::-1].argmax(axis=1) / taken.shape[1]


def _mean(weights: Floats, values: Floats) -> Floats:
    return np.asarray(weights @ values / (weights.sum(axis=1) + _TINY))


def _unit(vectors: Floats) -> Floats:
    return np.asarray(vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + _TINY))
