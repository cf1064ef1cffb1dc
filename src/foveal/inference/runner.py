"""Images in, objects out: all that is the same whether PyTorch or an export's runtime does the work."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from itertools import groupby, islice
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from foveal.core.instances import Instances
from foveal.core.preprocessing import Preparation
from foveal.geometry.arrays import Pixels

if TYPE_CHECKING:
    from foveal.models.motip.decoder import IdentityDecoder

T = TypeVar("T")
SCORING_THRESHOLD = 0.001
"""The least score of the predictions that AP is computed from."""
USUAL_LIMIT = 300
"""Of the objects that scoring keeps of an image, where labels are no denser than COCO's."""
_CPU_BATCH_PIXELS = 1 << 19
_GPU_BATCH_PIXELS = 1 << 23


def batched(items: Iterable[T], size: int) -> Iterator[list[T]]:
    iterator = iter(items)
    while batch := list(islice(iterator, size)):
        yield batch


class Runner(ABC):
    tracker: "IdentityDecoder | None" = None

    def __init__(self, preparation: Preparation, max_objects: int | None, on_cpu: bool) -> None:
        self.preparation, self.max_objects = preparation, max_objects
        height, width = preparation.size
        self.batch = max(1, min(32, (_CPU_BATCH_PIXELS if on_cpu else _GPU_BATCH_PIXELS) // (height * width)))

    @abstractmethod
    def run(self, pixels: Pixels, min_score: float, limit: int | None = None) -> list[Instances]:
        """The objects of (B, H, W, 3) prepared images, in their pixels and by falling confidence."""

    def stream(
        self, images: Iterable[Pixels], min_score: float, limit: int | None = USUAL_LIMIT
    ) -> Iterator[Instances]:
        """The objects of each RGB image in turn, in its own pixels. Only one full-size image is held at a time.

        Only the `limit` most confident are kept, unless the model has a bound of its own. None keeps all.
        """
        return (objects for _, objects in self.stream_tagged(enumerate(images), min_score, limit))

    def stream_tagged(
        self, images: Iterable[tuple[T, Pixels]], min_score: float, limit: int | None = USUAL_LIMIT
    ) -> Iterator[tuple[T, Instances]]:
        """The same, with a tag that says where each image came from."""
        prepared = ((self.preparation.prepare(image), image.shape[:2], tag) for tag, image in images)
        for batch in batched(prepared, self.batch):
            for _, alike in groupby(batch, key=lambda item: item[0].shape):
                inputs, sizes, tags = zip(*alike, strict=True)
                for objects, size, tag in zip(self.run(np.stack(inputs), min_score, limit), sizes, tags, strict=True):
                    if len(objects) == self.max_objects:
                        objects = objects.replace(limit_reached=True)
                    yield tag, objects.warp(self.preparation.restoring(*size))
