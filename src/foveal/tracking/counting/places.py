"""Lines and zones, and on which side of one a point lies."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

import cv2
import numpy as np
from numpy.typing import ArrayLike

from foveal.core.errors import InputError
from foveal.geometry.arrays import Floats

Point: TypeAlias = tuple[float, float]
Places: TypeAlias = Mapping[str, ArrayLike] | Sequence[str]
"""Coordinates by name, or the command's NAME=X,Y,... texts."""
_FARTHEST = 1e6


class Line:
    """Its inner side is on the left of someone who walks along it on the screen, from the first point to the second."""

    kind, form = "line", "door=100,300,500,300"
    most_margin = math.inf

    def __init__(self, name: str, points: Floats) -> None:
        if len(points) != 2 or (points[0] == points[1]).all():
            raise _refusal(Line, name, "needs two different points")
        self.name, self.points = name, points
        (self._x, self._y), (x, y) = points.tolist()
        self._length = math.hypot(x - self._x, y - self._y)
        self._along = (x - self._x) / self._length, (y - self._y) / self._length
        self.inwards = self._along[1], -self._along[0]

    def depth(self, point: Point) -> float:
        """The distance from the endless line, which is negative on the outer side."""
        return float((point[0] - self._x) * self.inwards[0] + (point[1] - self._y) * self.inwards[1])

    def spans(self, point: Point) -> bool:
        """Whether a point of the endless line lies between the two ends."""
        along = (point[0] - self._x) * self._along[0] + (point[1] - self._y) * self._along[1]
        return bool(0 <= along <= self._length)


class Zone:
    kind, form = "zone", "till=100,100,300,100,300,250,100,250"

    def __init__(self, name: str, points: Floats) -> None:
        if len(points) < 3:
            raise _refusal(Zone, name, "needs three corners or more")
        if _crosses_itself(points):
            raise _refusal(Zone, name, "has edges that cross, so its corners are not in their order around it")
        self.name, self.points, self._ring = name, points, points.astype(np.float32)
        if not (area := cv2.contourArea(self._ring)):
            raise _refusal(Zone, name, "has no area")
        self.most_margin = area / cv2.arcLength(self._ring, True) / 2
        """A depth that even a narrow zone has room for."""

    def depth(self, point: Point) -> float:
        """The distance from the nearest edge, which is negative outside."""
        return cv2.pointPolygonTest(self._ring, point, True)

    def spans(self, point: Point) -> bool:
        return True


Place: TypeAlias = Line | Zone


def make_places(lines: Places, zones: Places) -> list[Place]:
    places: list[Place] = []
    for kind, given in ((Line, lines), (Zone, zones)):
        for name, coordinates in _named(kind, given):
            if any(place.name == name for place in places):
                raise InputError(f"two lines or zones are called {name!r}", "Give each a name of its own.")
            places.append(kind(name, _points(kind, name, coordinates)))
    return places


def _named(kind: type[Place], given: Places) -> Iterable[tuple[str, ArrayLike]]:
    if isinstance(given, Mapping):
        yield from ((str(name), coordinates) for name, coordinates in given.items())
        return
    for text in [given] if isinstance(given, str) else given:
        name, _, numbers = str(text).rpartition("=")
        if not name.strip():
            raise _refusal(kind, str(text), "has no name")
        yield name.strip(), numbers.replace(",", " ").split()


def _points(kind: type[Place], name: str, coordinates: ArrayLike) -> Floats:
    """(N, 2)."""
    try:
        points = np.array(coordinates, float).reshape(-1, 2)
    except (TypeError, ValueError):
        raise _refusal(kind, name, "needs a pair of numbers for each point") from None
    if not (np.abs(points) < _FARTHEST).all():
        raise _refusal(kind, name, "has a point far outside any picture")
    if points.any() and ((points >= 0) & (points <= 1)).all():
        raise _refusal(kind, name, "is in fractions of the picture, not in pixels")
    return points


def _refusal(kind: type[Place], name: str, cause: str) -> InputError:
    remedy = f"Give x and y in pixels from the top left, as in --{kind.kind} {kind.form}."
    return InputError(f"the {kind.kind} {name!r} {cause}", remedy)


def _crosses_itself(corners: Floats) -> bool:
    edges = np.roll(corners, -1, axis=0) - corners
    offsets = corners - corners[:, None]
    sides = np.sign(edges[:, None, 0] * offsets[..., 1] - edges[:, None, 1] * offsets[..., 0])
    straddles = sides * np.roll(sides, -1, axis=1) < 0
    return bool((straddles & straddles.T).any())
