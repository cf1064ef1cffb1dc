"""Runs a backbone that does not train: folded, in the run's precision, and at most once for each fixed view."""

import math
import time
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from foveal.core.instances import Instances
from foveal.engine.task import OneOffWork
from foveal.geometry.masks import mask_array
from foveal.loading.loader import Batch
from foveal.loading.sampling import BatchRequest, SampleKey
from foveal.models.detector import Detector
from foveal.models.folding import folded
from foveal.training.cache import TensorCache


class FrozenBackbone:
    def __init__(self, detector: Detector, dtype: torch.dtype, cache: TensorCache | None, view_count: int) -> None:
        self._detector, self._dtype, self._cache, self._view_count = detector, dtype, cache, view_count
        example = detector.example_input()
        self._device = example.device
        self._network = folded(detector.backbone, example).to(dtype=dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
        # Kernels, and so rounding, can change with the batch's size. Always the same size keeps a view's values
        # the same whichever others were missing with it.
        self._chunk = 4 if self._device.type == "cpu" else 8
        self._shapes: list[torch.Size] = []
        self._objects: dict[SampleKey, Instances] = {}
        self._seconds, self._computed = 0.0, 0

    def missing(self, request: BatchRequest) -> BatchRequest:
        """The part of a request that must be loaded."""
        return replace(request, draws=tuple(draw for draw in request.draws if draw not in self._objects))

    def features(self, draws: Sequence[SampleKey], loaded: Batch) -> tuple[list[Tensor], list[Instances]]:
        """The (B, C, H, W) maps and the objects of the draws, of which `loaded` holds those that were missing."""
        if self._cache is None:
            return self.run(loaded.pixels), loaded.objects
        fresh = self._compute(loaded)
        rows = torch.stack([fresh[draw][0] if draw in fresh else self._cache[draw].to(self._device) for draw in draws])
        levels = rows.split([math.prod(shape) for shape in self._shapes], dim=1)
        maps = [
            level.to(self._dtype).contiguous().view(-1, *shape).permute(0, 3, 1, 2)
            for level, shape in zip(levels, self._shapes, strict=True)
        ]
        return maps, [fresh[draw][1] if draw in fresh else self._objects[draw] for draw in draws]

    def one_off_work(self) -> OneOffWork:
        if self._cache is None or not self._computed:
            return OneOffWork()
        unseen = 0 if self._cache.full else max(0, self._view_count - len(self._objects))
        return OneOffWork(self._seconds, unseen * self._seconds / self._computed)

    def count_loading(self, seconds: float, loaded: Batch) -> None:
        """Decoding and augmenting a view that will be kept is one-off work too."""
        if self._cache is not None and not self._cache.full and loaded.objects:
            self._seconds += seconds

    def close(self) -> None:
        if self._cache is not None:
            self._cache.close()

    @torch.no_grad()
    def run(self, pixels: Tensor) -> list[Tensor]:
        """The (B, C, H, W) maps of (B, H, W, 3) pixels, past the cache."""
        images = self._detector.normalise(pixels.to(self._device, non_blocking=True))
        with torch.autocast(self._device.type, self._dtype, enabled=self._dtype != torch.float32):
            return list(self._network(images.to(self._dtype)))

    def _compute(self, loaded: Batch) -> dict[SampleKey, tuple[Tensor, Instances]]:
        """Each loaded view's maps as one row of 16-bit numbers, whether or not the cache has room for it."""
        assert self._cache is not None
        started = time.monotonic()
        fresh: dict[SampleKey, tuple[Tensor, Instances]] = {}
        for start in range(0, len(loaded.objects), self._chunk):
            members = [min(start + offset, len(loaded.objects) - 1) for offset in range(self._chunk)]
            maps = [level.permute(0, 2, 3, 1) for level in self.run(loaded.pixels[members])]
            self._shapes = [level.shape[1:] for level in maps]
            rows = torch.cat([level.flatten(1) for level in maps], dim=1)
            rows = rows.to(self._dtype) if self._dtype != torch.float32 else rows.clamp(-65504, 65504).half()
            fresh |= {loaded.request.draws[i]: (row, loaded.objects[i]) for i, row in zip(members, rows, strict=True)}
        for draw, (row, objects) in fresh.items():
            if self._cache.offer(draw, row):
                self._objects[draw] = _compact(objects, loaded.request.size)
        if fresh and not self._cache.full:
            self._seconds, self._computed = self._seconds + time.monotonic() - started, self._computed + len(fresh)
        return fresh


def _compact(objects: Instances, size: tuple[int, int]) -> Instances:
    """Labels are kept outside the cache's bound, so their masks go back to run lengths."""
    if objects.masks is None:
        return objects
    return objects.replace(masks=mask_array(mask and mask.to_rle(*size) for mask in objects.masks))
