"""Finds the classes that fail because their objects are small at the model's input."""

import math
from typing import NamedTuple

import numpy as np

from foveal.core.card import ModelCard
from foveal.geometry.arrays import Bools, Floats
from foveal.geometry.boxes import box_sides
from foveal.reporting.analysis import Analysis

_TINY, _SMALL, _LARGER, _CLEAR = 8, 16, 32, 24
"""An object's shorter side at the input, in pixels. Most detectors' finest map has a cell for every 8."""
_FEWEST_OBJECTS, _LEAST_SHARE, _LEAST_GAP, _SIGNIFICANT = 8, 0.2, 0.25, 2.5
_LARGEST_INPUT = 1280


class TooSmall(NamedTuple):
    name: str
    evidence: str
    remedy: str
    options: list[str]
    """Those of `foveal train` that apply the remedy."""


def input_sides(analysis: Analysis, card: ModelCard) -> Floats:
    """(T,) each labelled object's shorter side, as the network sees it."""
    views, matching = analysis.split.sizes.clip(1, card.tile), analysis.matching
    scales = np.array([card.preparation.fitted_size(*view) for view in views.tolist()]) / views
    return np.asarray((box_sides(matching.true.boxes) * scales[matching.true_images, ::-1]).min(axis=1))


def too_small(analysis: Analysis, card: ModelCard) -> list[TooSmall]:
    """The class with the most misses first. Where no class alone gives the evidence, all together may."""
    true, real = analysis.matching.true, ~analysis.matching.crowd
    sides, found = input_sides(analysis, card)[real], analysis.errors.found(analysis.kept)[real]
    classes, names = true.classes[real], analysis.classes.names
    images = analysis.split.sizes[analysis.matching.true_images[real]].max(axis=1)

    def diagnosed(name: str, own: Bools, *limits: int) -> list[TooSmall]:
        for limit in limits:
            if evidence := _evidence(own, sides < limit, found, limit):
                small = own & (sides < limit)
                usual = float(np.median(sides[small]))
                size = f"{small.sum():,} of {own.sum():,} are under {limit} px across at the input"
                remedy = _remedy(card, usual, int(np.median(images[small])))
                return [TooSmall(name, f"{size}, typically {usual:.0f} px. {evidence}", *remedy)]
        return []

    weakest_first = np.argsort(-np.bincount(classes[~found]), kind="stable")
    by_class = [
        one for index in weakest_first for one in diagnosed(names[index], classes == index, _TINY, _SMALL, _LARGER)
    ]
    return by_class or diagnosed("all classes", np.ones_like(found), _TINY, _SMALL)


def _evidence(own: Bools, small: Bools, found: Bools, limit: int) -> str | None:
    """That the small objects make up most of a class's misses, and are found less often than larger ones."""
    hits = found[own & small]
    if len(hits) < max(_FEWEST_OBJECTS, _LEAST_SHARE * own.sum()) or 2 * (~hits).sum() < (own & ~found).sum():
        return None
    said = f"The model finds {hits.mean():.0%} of those"
    if len(larger := found[own & ~small]) >= _FEWEST_OBJECTS:
        return f"{said}, and {larger.mean():.0%} of the larger ones." if _is_lower(hits, larger) else None
    # Other classes differ in more than size, so they count only against objects that are plainly small.
    if limit <= _SMALL and len(larger := found[~small]) >= _FEWEST_OBJECTS:
        return f"{said}, and {larger.mean():.0%} of all larger objects." if _is_lower(hits, larger) else None
    return f"{said}." if limit == _TINY and hits.mean() < 0.5 else None


def _is_lower(one: Bools, other: Bools) -> bool:
    """By a z-test of two proportions, and by enough to matter."""
    error = np.concatenate([one, other]).std() * math.sqrt(1 / len(one) + 1 / len(other))
    return bool(other.mean() - one.mean() >= max(_LEAST_GAP, _SIGNIFICANT * error))


def _remedy(card: ModelCard, side: float, image_side: int) -> tuple[str, list[str]]:
    """For objects of that side at the input, in images of that long side."""
    size, view = max(card.preparation.size), min(image_side, card.tile or image_side)
    at_full_size = view / size
    zoom = min(max(1.5, _CLEAR / max(side, 1)), max(2, at_full_size))
    if zoom * size <= _LARGEST_INPUT or card.architecture.tracker:
        options = ["--size", str(32 * math.ceil(zoom * size / 32))]
    else:
        options = ["--size", str(size), "--tile", str(32 * max(2, int(view / zoom / 32)))]
    remedy = f"With {' '.join(options)} they would be {zoom * side:.0f} px."
    if at_full_size * side < _SMALL:
        remedy += " They are small in the images themselves, so closer or sharper images would help most."
    return remedy, options
