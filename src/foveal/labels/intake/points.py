"""Keypoints, and what a file says about a class's points, as a reader finds them."""

import math
from array import array
from collections.abc import Iterable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from foveal.geometry.arrays import Floats

UNLABELLED, HIDDEN, VISIBLE = 0, 1, 2
_CONFIDENT = 0.5


class Points(NamedTuple):
    """An object's."""

    names: tuple[str, ...]
    """Empty where the file gives none."""
    values: "array[float]"
    """x, y, visibility, x, ..."""

    @classmethod
    def listed(cls, names: tuple[str, ...], values: Sequence[float], step: int = 3) -> "Points":
        """With a `step` of 2 there are no visibilities, and a point that was not placed is at 0, 0 or beyond."""
        if step == 2:
            pairs = zip(values[::2], values[1::2], strict=True)
            values = [value for x, y in pairs for value in (x, y, VISIBLE if max(x, y) > 0 else UNLABELLED)]
        return cls(names, array("d", values))

    @classmethod
    def named(cls, points: Sequence["Point"]) -> "Points":
        return cls.listed(distinct(point.name for point in points), [value for point in points for value in point[1:]])


class Point(NamedTuple):
    name: str
    x: float
    y: float
    visibility: float = VISIBLE


class LoosePoint(NamedTuple):
    """One that its file ties to no object. Its coordinates are of the same kind as those of its image's objects."""

    image: int
    row: int
    point: Point


@cache
def numbered(count: int) -> tuple[str, ...]:
    """The names of points that have none, as CVAT gives them."""
    return tuple(str(number) for number in range(1, count + 1))


def distinct(names: Iterable[str]) -> tuple[str, ...]:
    """A name that comes again is numbered: corner, corner 2, corner 3."""
    taken: dict[str, None] = {}
    for name in names:
        free, number = name, 1
        while free in taken:
            free = f"{name} {(number := number + 1)}"
        taken[free] = None
    return tuple(taken)


def visibilities(values: Floats) -> Floats:
    """From a set's third numbers, which are a model's confidences if they are fractions. Others stay as they are."""
    if (values % 1 > 0).any() and np.nanmax(values, initial=-math.inf) <= 1:
        return np.where(values >= _CONFIDENT, VISIBLE, UNLABELLED).astype(values.dtype)
    return values
