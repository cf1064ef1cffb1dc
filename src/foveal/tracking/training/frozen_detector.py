"""Runs a detector that does not train: folded, and at most once for each fixed view of a frame."""

import time
from collections.abc import Iterable

import torch
from torch import Tensor

from foveal.engine.task import OneOffWork
from foveal.loading.loader import Batch
from foveal.loading.sampling import SampleKey
from foveal.models.detector import Detector
from foveal.models.folding import folded
from foveal.tracking.training.batches import LEAST_SCORE, identified
from foveal.training.cache import TensorCache


class FrozenDetector:
    """It runs in fp32, as it will when it tracks."""

    def __init__(self, detector: Detector, cache: TensorCache, view_count: int) -> None:
        example = detector.example_input()
        self._detector, self._device = folded(detector, example).to(memory_format=torch.channels_last), example.device
        self._cache, self._view_count = cache, view_count
        # Rounding can change with the batch's size, so it is always the same.
        self._chunk = 2 if self._device.type == "cpu" else 8
        self._seconds, self._computed = 0.0, 0

    def missing(self, frames: Iterable[SampleKey]) -> tuple[SampleKey, ...]:
        return tuple(frame for frame in dict.fromkeys(frames) if frame not in self._cache)

    @torch.no_grad()
    def look(self, loaded: Batch, since: float) -> dict[SampleKey, Tensor]:
        """The `identified` rows of each loaded frame, whose loading began at the monotonic time `since`."""
        detector, fresh = self._detector, {}
        for start in range(0, len(loaded.objects), self._chunk):
            members = [min(start + offset, len(loaded.objects) - 1) for offset in range(self._chunk)]
            images = detector.normalise(loaded.pixels[members].to(self._device, non_blocking=True))
            features = detector.backbone(images)
            described = detector.embed(images, features, detector.outputs(features, loaded.request.size), LEAST_SCORE)
            for index, (found, embeddings) in zip(members, described, strict=True):
                rows = identified(found, embeddings, loaded.objects[index], detector.class_count)
                fresh[loaded.request.draws[index]] = rows.cpu()
        if self._view_count and fresh and all([self._cache.offer(*item) for item in fresh.items()]):  # noqa: C419
            self._seconds, self._computed = self._seconds + time.monotonic() - since, self._computed + len(fresh)
        return fresh

    def kept(self, frame: SampleKey) -> Tensor:
        return self._cache[frame]

    def one_off_work(self) -> OneOffWork:
        unseen = 0 if self._cache.full else max(0, self._view_count - len(self._cache))
        return OneOffWork(self._seconds, unseen * self._seconds / max(1, self._computed))

    def close(self) -> None:
        self._cache.close()
