"""What every shape of an object provides."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from foveal.geometry.arrays import Bools, Bounds, Colour, Column, Floats, Ints, Pixels, Size
from foveal.geometry.skeleton import Skeleton
from foveal.geometry.warps import Warp


class Geometry(ABC):
    """The operations on one column of `Instances`. `size` is an image's; `sizes` may be (N, 2), one for each."""

    field: str
    """The column's name in `Instances` and `Split`."""
    dtype: type
    shape: tuple[int | None, ...]
    """Of one entry; None is any length."""
    noun: str
    """What messages call it."""
    task: str
    """The `--task` that learns it."""
    metric_key: str
    """Where its scores are in the metrics."""
    outlines: bool
    """Whether it is the object's outline, from which the box and the area follow."""

    measure = "IoU"
    """The name of its `similarity`."""
    scored_per_image = 100
    """The predictions of a class that COCO's rule scores in an image."""

    def __reduce__(self) -> str:
        """Pickled by name, so that a worker's geometries are its own `GEOMETRIES`."""
        return self.field.upper()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Geometry) and other.field == self.field

    def __hash__(self) -> int:
        return hash(self.field)

    def of(self, skeleton: Skeleton | None) -> "Geometry":
        """An equal geometry that knows a set's points. `Instances.geometries` and `Split.geometries` give these."""
        return self

    @property
    def plural(self) -> str:
        return self.field.replace("_", " ")

    @property
    def json_key(self) -> str:
        """In the JSON of an object."""
        return self.noun

    @property
    def constants(self) -> dict[str, Any]:
        """Those that its similarity depends on, to be reported with its scores."""
        return {}

    @property
    def can_mirror(self) -> bool:
        """Whether its labels are still right in a mirrored picture."""
        return True

    @abstractmethod
    def present(self, column: Column) -> Bools:
        """(N,) the objects that have it."""

    @abstractmethod
    def absent(self, count: int, like: Column | None = None) -> Column:
        """Entries for objects that do not have it, to be joined to `like`."""

    def or_boxes(self, column: Column, boxes: Floats) -> Column:
        """With each absent entry made from its object's box, where a box can stand for one."""
        return column

    @abstractmethod
    def warp(self, column: Column, warp: Warp, boxes: Floats) -> Column:
        """What shows of each, in the target's pixels, or absent. `boxes` are the objects' own, already warped."""

    def headings(self, column: Column, boxes: Floats) -> Floats:
        """(N, D) angles, or NaN, each of which would be spread evenly if the objects lay in any direction."""
        return np.zeros((len(boxes), 0))

    @abstractmethod
    def bounds(self, column: Column) -> Floats:
        """(N, 4) the tight boxes, and zeros where it is absent."""

    @abstractmethod
    def areas(self, column: Column, sizes: Size | Ints) -> Floats:
        """(N,) in pixels, and 0 where it is absent."""

    @abstractmethod
    def similarity(
        self,
        found: Column,
        true: Column,
        size: Size,
        crowd: Bools,
        areas: Floats | None = None,
        boxes: Floats | None = None,
    ) -> Floats:
        """(N, M) IoU or OKS, in one image and after `or_boxes`. `crowd`, `areas` and `boxes` are the M true objects'.

        With a crowd, it is the share of the found object that lies inside, as in COCO.
        """

    def join(self, pieces: Column, size: Size) -> Any:
        """One entry from those of an object's pieces in several tiles, which come by falling confidence."""
        return pieces[0]

    def overlap(self, first: Column, second: Column, window: Bounds) -> float | None:
        """The IoU within a window of two objects, each given as its pieces; None if it cannot tell."""
        return None

    def between(self, start: Column, end: Column, share: float) -> Column:
        """Each object that share of the way from one frame to another, or absent if that cannot be told."""
        return self.absent(len(start), start)

    @abstractmethod
    def draw(self, column: Column, pixels: Pixels, colours: Sequence[Colour], line: float) -> None:
        """In place, with lines of about that width."""

    def rings(self, entry: Any, size: Size) -> list[Floats]:
        """One entry as closed lines of (K, 2) points, for vector drawings. With none, the box is drawn."""
        return []

    @abstractmethod
    def to_json(self, column: Column, sizes: Size | Ints) -> list[Any]:
        """Each entry as a `predict` line has it, and None where it is absent."""

    @abstractmethod
    def from_json(self, values: Sequence[Any], size: Size) -> Column:
        """The reverse of `to_json`. A damaged value is a `ValueError`."""

    def compact(self, column: Column, size: Size) -> Column:
        """In the form that takes the least memory."""
        return column

    def nbytes(self, column: Column) -> int:
        """About how much memory it takes."""
        return column.nbytes
