"""What the planner knows of the data and of the machine. Both are measured before it plans."""

import copy
import math
import timeit
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from msgspec.structs import replace

from foveal.core.preprocessing import Preparation
from foveal.geometry.arrays import Floats, Ints
from foveal.geometry.boxes import box_areas
from foveal.labels.dataset import Split
from foveal.loading.clips import Timeline
from foveal.models.detector import Detector
from foveal.training.frozen import FrozenBackbone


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

    @classmethod
    def of(cls, split: Split) -> "DataStatistics":
        sides, timeline = (
            np.sqrt(box_areas(split.boxes)) / split.sizes.max(axis=1).clip(1)[split.owners],
            Timeline(split),
        )
        longest = max(map(len, timeline.spans())) if timeline.is_video else None
        return cls(split.sizes, sides[~split.crowd], split.classes[~split.crowd], longest)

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

    def fit_input(self, preparation: Preparation, long_side: int) -> Preparation:
        """An input with this long side, and no more padding than nineteen images in twenty need."""
        fitted = self.image_sizes * long_side / self.image_sizes.max(axis=1, keepdims=True)
        height, width = (max(64, round_up(side)) for side in np.quantile(fitted, 0.95, axis=0, method="higher"))
        return replace(
            preparation, size=(height, width), fit="stretch" if preparation.fit == "stretch" else "letterbox"
        )


class Speed(NamedTuple):
    """Seconds for one image of this long side."""

    long_side: int
    backbone: float
    """Frozen, and in the run's precision."""
    detector: float

    @classmethod
    def measure(
        cls, detector: Detector, size: tuple[int, int], device: torch.device, dtype: torch.dtype | None
    ) -> "Speed":
        """The backbone is timed by itself only if it will be cached, in that `dtype`."""
        network, pixels = copy.deepcopy(detector).eval().to(device), torch.zeros((2, *size, 3), dtype=torch.uint8)
        frozen = dtype and FrozenBackbone(network, dtype)

        @torch.no_grad()
        def seconds(work: Callable[[], object]) -> float:
            return min(timeit.repeat(work, number=1, repeat=3)) / len(pixels)

        whole = seconds(lambda: network.decode(network(network.normalise(pixels.to(device))), 1.0))
        return cls(max(size), seconds(lambda: frozen.run(pixels)[-1].cpu()) if frozen else whole, whole)

    def at(self, long_side: int) -> "Speed":
        area = (long_side / self.long_side) ** 2
        return Speed(long_side, area * self.backbone, area * self.detector)


class Hardware(NamedTuple):
    is_cpu: bool
    ranks: int = 1
    speed: Speed | None = None
    """Measured only under a time budget, so that a run of so many epochs is the same on every machine."""


def round_up(side: float) -> int:
    return 32 * math.ceil(side / 32 - 1e-6)
