"""Runs a part of the network that does not train: folded, and at most once for each fixed view of an image."""

import math
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import tee

import torch
from torch import Tensor

from foveal.engine.task import OneOffWork
from foveal.loading.loader import Batch
from foveal.loading.sampling import BatchRequest, SampleKey
from foveal.models.detector import Detector
from foveal.models.devices import laid_out, placed, to_device
from foveal.models.folding import folded
from foveal.models.int8 import calibrated, can_quantise
from foveal.training.cache import TensorCache


@dataclass
class ViewCache:
    """Loads and computes only the views that it does not hold yet. A hit and a miss give the same values."""

    load: Callable[[Iterator[BatchRequest]], Generator[Batch, None, None]]
    compute: Callable[[Batch], Iterable[Tensor]]
    """Gives a tensor for each sample."""
    chunk: int
    """Samples to compute at once. Kernels, and so rounding, can change with their number, so it never does."""
    tensors: TensorCache
    view_count: int
    """The views that there are to keep; 0 where none comes twice."""
    _seconds: float = 0.0
    _computed: int = 0

    def outputs(self, requests: Iterable[BatchRequest]) -> Generator[tuple[BatchRequest, list[Tensor], Batch]]:
        """Each request, a tensor for each of its keys, and the batch of those that had to be loaded."""
        asked, ahead = tee(requests)
        with closing(self.tensors), closing(self.load(map(self._missing, ahead))) as loader:
            resumed = time.monotonic()
            for batch, request in zip(loader, asked, strict=True):
                fresh = dict(self._computing(batch))
                if self.view_count:
                    for key, tensor in fresh.items():
                        self.tensors.offer(key, tensor)
                    if fresh and not self.tensors.full:
                        self._seconds += time.monotonic() - resumed
                        self._computed += len(fresh)
                yield request, [fresh[key] if key in fresh else self.tensors[key] for key in request.keys], batch
                resumed = time.monotonic()

    def one_off_work(self) -> OneOffWork:
        """Loading and computing the views that are kept."""
        unseen = 0 if self.tensors.full else max(0, self.view_count - len(self.tensors))
        return OneOffWork(self._seconds, unseen * self._seconds / max(1, self._computed))

    def _missing(self, request: BatchRequest) -> BatchRequest:
        return replace(request, keys=tuple(key for key in dict.fromkeys(request.keys) if key not in self.tensors))

    def _computing(self, batch: Batch) -> Iterator[tuple[SampleKey, Tensor]]:
        keys = batch.request.keys
        for start in range(0, len(keys), self.chunk):
            members = [min(start + offset, len(keys) - 1) for offset in range(self.chunk)]
            chunk = replace(batch, pixels=batch.pixels[members], objects=[batch.objects[index] for index in members])
            yield from zip([keys[index] for index in members], self.compute(chunk), strict=True)


class FrozenBackbone:
    """It runs in the run's precision, until it is quantised."""

    def __init__(self, detector: Detector, dtype: torch.dtype) -> None:
        example = detector.example_input()
        self._detector, self._dtype, self._device = detector, dtype, example.device
        self._network = placed(folded(detector.backbone, example), self._device).to(dtype)
        self._shapes: list[torch.Size] = []

    @property
    def can_quantise(self) -> bool:
        return self._device.type == "cpu" and can_quantise(self._network)

    def quantise(self, pixels: Tensor) -> float:
        """Go over to 8-bit integers, calibrated on (B, H, W, 3) pixels. Returns the relative error of their maps."""
        with calibrated(self._network, self._dtype):
            exact = self.run(pixels)
        pairs = zip(self.run(pixels[:1]), exact, strict=True)
        return max(float((own - wanted[:1]).float().norm() / wanted[:1].float().norm()) for own, wanted in pairs)

    @torch.no_grad()
    def run(self, pixels: Tensor) -> list[Tensor]:
        """The (B, C, H, W) maps of (B, H, W, 3) pixels."""
        images = self._detector.normalise(to_device(pixels, self._device))
        with torch.autocast(self._device.type, self._dtype, enabled=self._dtype != torch.float32):
            return list(self._network(images.to(self._dtype)))

    def packed(self, batch: Batch) -> Tensor:
        """(B, N) each sample's maps as one row of 16-bit numbers, for the cache."""
        maps = [level.permute(0, 2, 3, 1) for level in self.run(batch.pixels)]
        self._shapes = [level.shape[1:] for level in maps]
        rows = torch.cat([level.flatten(1) for level in maps], dim=1)
        return rows.to(self._dtype) if self._dtype != torch.float32 else rows.clamp(-65504, 65504).half()

    def unpacked(self, rows: Sequence[Tensor]) -> list[Tensor]:
        """The (B, C, H, W) maps of `packed` rows."""
        lengths = [math.prod(shape) for shape in self._shapes]
        levels = torch.stack([row.to(self._device) for row in rows]).split(lengths, dim=1)
        return [
            laid_out(level.to(self._dtype).contiguous().view(-1, *shape).permute(0, 3, 1, 2))
            for level, shape in zip(levels, self._shapes, strict=True)
        ]
