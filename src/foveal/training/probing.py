"""Measures a model on this machine and on the user's images, before a run is planned."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch

from foveal.inference.predictor import Predictor
from foveal.labels.dataset import Split
from foveal.models.detector import Detector
from foveal.models.overlap import iou
from foveal.training.frozen import FrozenBackbone
from foveal.training.statistics import DataStatistics, Speed

_MOST_TIMINGS, _TIMING_SECONDS = 7, 0.3
_USUAL_THRESHOLD = 0.5
_LEAST_INT8_GAIN = 1.2


@dataclass
class Probe:
    """Each input is as the data's images would make it, at the long side that is given."""

    detector: Detector
    data: DataStatistics
    device: torch.device
    _latencies: dict[int, float] = field(default_factory=dict)

    def latency(self, long_side: int) -> float:
        """Seconds from one prepared image to its objects, as `predict` runs the model."""
        if long_side not in self._latencies:
            pixels = self._blank(long_side, 1).numpy()
            self._latencies[long_side] = _least_seconds(lambda: self._predictor.run(pixels, _USUAL_THRESHOLD, 10))
        return self._latencies[long_side]

    def speed(self, long_side: int, cached_as: torch.dtype | None, int8: bool | None = None) -> Speed:
        """The backbone is timed by itself only if it will be cached. With no word on `int8`, that has to pay."""
        whole = self.latency(long_side)
        if cached_as is None:
            return Speed(long_side, whole, whole)
        frozen, pixels = FrozenBackbone(self.detector.to(self.device), cached_as), self._blank(long_side, 2)

        def seconds() -> float:
            return _least_seconds(lambda: frozen.run(pixels)[-1].cpu()) / len(pixels)

        speed = Speed(long_side, seconds(), whole)
        if int8 is False or not frozen.can_quantise:
            return speed
        frozen.quantise(pixels[:1])
        gain = speed.backbone / seconds()
        return speed._replace(int8_gain=gain) if int8 or gain >= _LEAST_INT8_GAIN else speed

    @torch.no_grad()
    def box_recall(self, split: Split, images: Iterable[int], long_side: int) -> float:
        """The average recall of all its candidate boxes, over classes and IoUs from 0.5 (Hosang et al., 2016)."""
        detector, preparation = self._predictor.detector, self.data.fit_input(self.detector.preparation, long_side)
        fits, classes = [], []
        for index in images:
            pixels = torch.from_numpy(preparation.prepare(split.labelled_image(index)))[None].to(self.device)
            boxes = detector.candidates(detector(detector.normalise(pixels)))[0][0].cpu()
            truth, size = split.objects(index, ()).without_crowds(), split.size(index)
            scale = np.divide(preparation.fitted_size(*size), size)[[1, 0, 1, 0]]
            fits.append(iou(torch.from_numpy(truth.boxes * scale).float()[:, None], boxes).amax(dim=1).numpy())
            classes.append(truth.classes)
        recalls, owners = (2 * np.concatenate(fits) - 1).clip(0), np.concatenate(classes)
        return float(np.mean([recalls[owners == index].mean() for index in np.unique(owners)]))

    @cached_property
    def _predictor(self) -> Predictor:
        return Predictor(self.detector.eval(), self.device)

    def _blank(self, long_side: int, count: int) -> torch.Tensor:
        size = self.data.fit_input(self.detector.preparation, long_side).size
        return torch.zeros((count, *size, 3), dtype=torch.uint8)


def _least_seconds(work: Callable[[], object]) -> float:
    """Of two runs or more, as the first also chooses kernels."""
    timings: list[float] = []
    while len(timings) < _MOST_TIMINGS and sum(timings[1:]) < _TIMING_SECONDS:
        started = time.perf_counter()
        work()
        timings.append(time.perf_counter() - started)
    return min(timings)
