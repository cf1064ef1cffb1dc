"""What the planner knows of the model, the data and the machine. All is measured before it plans."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from foveal.core.preprocessing import Preparation
from foveal.core.tiles import TileGrid
from foveal.geometry import Geometry
from foveal.geometry.arrays import Floats, Ints
from foveal.geometry.boxes import box_areas
from foveal.labels.dataset import Split
from foveal.loading.clips import Timeline
from foveal.loading.tiles import Tiles
from foveal.models.family import Rules

_SMALL_CLASS_PIXELS, _LARGE_OBJECT_PIXELS = 16, 96
_FEWEST_HEADINGS, _MOST_RESULTANT = 20, 0.35


class ModelFacts(NamedTuple):
    """Of the model that a run starts from."""

    rules: Rules
    size: str
    """As built-in recipes take it: the family's, such as `n`, or the tracker's."""
    preparation: Preparation | None
    """None for a tracker that has no detector."""
    tracks: bool = False
    shapes: tuple[Geometry, ...] = ()
    """The geometries that it learns beyond boxes."""
    is_pretrained: bool = True
    is_trained: bool = False
    """Whether the whole detector has been trained, not only its backbone."""
    knows_classes: bool = False
    has_trained_heads: bool = False
    """Whether some come trained, beside new ones."""
    is_fine: bool = False
    """Whether its levels are those for small objects."""


@dataclass(frozen=True, eq=False)
class DataStatistics:
    """Of I training images and their N objects."""

    image_sizes: Ints
    """(I, 2) heights and widths."""
    object_sides: Floats
    """(N,) the root of each object's area, as a share of its image's long side."""
    classes: Ints
    """(N,)."""
    longest_video: int | None = None
    """In frames; None for still images."""
    views_to_predict: int = 1
    """The inputs that one of the user's images usually makes: its tiles, and itself."""
    shapes: tuple[Geometry, ...] = ()
    """The geometries that the labels have beyond boxes."""
    is_overhead: bool = False
    """Whether those show objects that lie in every direction, as they do when seen from above."""

    @classmethod
    def of(cls, split: Split, tile: int | None = None) -> "DataStatistics":
        sides, timeline = (
            np.sqrt(box_areas(split.boxes)) / split.sizes.max(axis=1).clip(1)[split.owners],
            Timeline(split),
        )
        longest = max(map(len, timeline.spans())) if timeline.is_video else None
        height, width = np.median((split.source if isinstance(split, Tiles) else split).sizes, axis=0).astype(int)
        tiles = len(TileGrid(height, width, tile)) if tile else 1
        objects, views = ~split.crowd, tiles + (tiles > 1)
        is_overhead = _lie_in_every_direction(split.source if isinstance(split, Tiles) else split)
        return cls(
            split.sizes, sides[objects], split.classes[objects], longest, views, split.geometries[1:], is_overhead
        )

    @property
    def images(self) -> int:
        return len(self.image_sizes)

    @property
    def usual_long_side(self) -> int:
        return round_up(float(np.median(self.image_sizes.max(axis=1))))

    @property
    def finest_class(self) -> float:
        """The least of the classes' median sides."""
        return min(float(np.median(self.object_sides[self.classes == index])) for index in np.unique(self.classes))

    @property
    def class_count(self) -> int:
        return len(np.unique(self.classes))

    @property
    def small_side(self) -> float:
        """The side that nine objects in ten reach."""
        return float(np.quantile(self.object_sides, 0.1))

    @property
    def large_side(self) -> float:
        """The side that nineteen objects in twenty stay under."""
        return float(np.quantile(self.object_sides, 0.95))

    def has_only_small_objects(self, size: int) -> bool:
        """Whether, at that size, a class needs finer maps than usual and next to no object needs the coarsest."""
        return self.finest_class * size < _SMALL_CLASS_PIXELS and self.large_side * size <= _LARGE_OBJECT_PIXELS

    def fit_input(self, preparation: Preparation, long_side: int) -> Preparation:
        """An input with this long side, and no more padding than nineteen images in twenty need."""
        fitted = self.image_sizes * long_side / self.image_sizes.max(axis=1, keepdims=True)
        height, width = (max(64, round_up(side)) for side in np.quantile(fitted, 0.95, axis=0, method="higher"))
        return replace(
            preparation, size=(height, width), fit="stretch" if preparation.fit == "stretch" else "letterbox"
        )


def _lie_in_every_direction(split: Split) -> bool:
    """By the mean resultant length of each heading that enough objects have, as in Rayleigh's test."""
    lengths = []
    for geometry in split.geometries[1:]:
        for angles in geometry.headings(getattr(split, geometry.field), split.boxes).T:
            if len(known := angles[~np.isnan(angles)]) >= _FEWEST_HEADINGS:
                lengths.append(abs(np.exp(1j * known).mean()))
    return bool(lengths and max(lengths) < _MOST_RESULTANT)


class Speed(NamedTuple):
    """Seconds for one image of this long side."""

    long_side: int
    backbone: float
    """Frozen, and in the run's precision."""
    detector: float
    int8_gain: float | None = None
    """How many times as fast the frozen backbone is in 8-bit integers, if it is to run in them."""

    def at(self, long_side: int) -> "Speed":
        area = (long_side / self.long_side) ** 2
        return Speed(long_side, area * self.backbone, area * self.detector, self.int8_gain)


class Hardware(NamedTuple):
    is_cpu: bool
    ranks: int = 1
    speed: Speed | None = None
    """Measured only under a time budget, so that a run of so many epochs is the same on every machine."""
    largest_size: int | None = None
    """The input's long side beyond which prediction would be too slow."""
    spent: float = 0.0
    """The seconds of a time budget that are gone already."""

    def speed_at(self, long_side: int | None) -> Speed:
        assert self.speed is not None and long_side is not None
        return self.speed.at(long_side)


def round_up(side: float) -> int:
    return 32 * math.ceil(side / 32 - 1e-6)
