"""Which image fills each slot of each step, and the random numbers it gets. All is a function of the seed."""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from foveal.core.seeds import Stream, generator
from foveal.geometry.arrays import Ints
from foveal.loading.augment.settings import Augment
from foveal.loading.clips import Clip

TRAIN = "train"
"""The source that every run has."""


class SampleKey(NamedTuple):
    """One sample. Equal keys give equal samples, which is what lets a view's features be cached."""

    image: int
    stream: Stream
    counters: tuple[int, int]
    """(step, slot), or (image, view) where a stage has a fixed number of views."""
    augment: Augment = Augment()
    source: str = TRAIN
    times: tuple[int, ...] = (0,)
    """Of a clip's frames, from the image."""

    @property
    def view(self) -> int | None:
        return self.counters[1] if self.stream is Stream.VIEW else None


@dataclass(frozen=True)
class BatchRequest:
    """All that a worker needs to know, so that it holds no state which could fall behind the stage."""

    seed: int
    keys: tuple[SampleKey, ...]
    size: tuple[int, int]
    clip: Clip | None = None
    canvas: tuple[int, int] | None = None
    """The size to paint at, for the device to enlarge. Objects are at `size` all the same."""
    is_window: bool = False
    """Whether the input is cut down to `size`, not scaled to it."""


@lru_cache(maxsize=8)
def _order(seed: int, epoch: int, image_count: int, shards: int) -> Ints:
    """The images in that many stretches of the set, each shuffled within itself."""
    order = generator(seed, Stream.ORDER, epoch).permutation(image_count)
    return order[np.argsort(order * shards // image_count, kind="stable")]


def draw_images(seed: int, step: int, image_count: int, batch: int, slots: int, cached: bool) -> list[int]:
    """The images of a step, over all ranks: `slots` of them, in epochs of `image_count // batch` steps.

    In a `cached` stage each slot keeps to its own images, and so does each rank, however many share the slots.
    """
    epoch, position = divmod(step, image_count // batch)
    starts = -(-np.arange(slots) * image_count // slots) + position if cached else position * batch + np.arange(slots)
    return [int(image) for image in _order(seed, epoch, image_count, slots if cached else 1)[starts]]
