"""Training a detector and the tracker on top of it. Its stages train the one, the other, or both."""

from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import islice, tee
from typing import Any

import msgspec
import torch
from torch import Tensor, nn

from foveal.core.card import ModelCard
from foveal.core.instances import Instances
from foveal.core.seeds import Stream
from foveal.engine.task import Evaluation, StageSetup
from foveal.labels.dataset import Split
from foveal.loading.loader import Batch
from foveal.loading.sampling import BatchRequest, SampleKey
from foveal.metrics.detection import Metrics
from foveal.models.detector import Detector, Loss
from foveal.models.folding import folded
from foveal.models.motip.decoder import IDENTITY
from foveal.tracking.training.batches import (
    FRAMES,
    LEAST_SCORE,
    TIMES,
    ClipBatch,
    DetectedClip,
    LoadedClip,
    identified,
    random_for,
)
from foveal.tracking.training.comparison import Detected, fitting_part
from foveal.tracking.training.evaluation import comparing_seconds, decoder_of, evaluate_trackers, with_tuning
from foveal.tracking.training.joint import detect_jointly
from foveal.tracking.trials import apart_for_tracking
from foveal.training.detection import DetectionTask, ImageBatch
from foveal.training.frozen import ViewCache
from foveal.training.recipe import Stage


class TrackingTask(DetectionTask):
    """A stage with no clip is one of detection."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._timeline, self._fitting = self.dataset.timeline, fitting_part(self.data.train)
        self._crowds_as_objects = bool(self.config.request.crowds_as_objects)

    def enter(self, stage: Stage) -> StageSetup:
        # A clip's frames are too alike to estimate the norms' statistics from.
        setup = super().enter(msgspec.structs.replace(stage, frozen=(*stage.frozen, "norms")) if stage.clip else stage)
        if "detector" in stage.frozen:
            self.model.eval().requires_grad_(False)
        decoder_of(self.model).train(bool(stage.clip)).requires_grad_(bool(stage.clip))
        if stage.clip is None:
            return setup
        detecting = {} if "detector" in stage.frozen else setup.loss_weights
        return StageSetup({**detecting, IDENTITY: 1.0}, stage.clip.length, slows_evaluation=True)

    def batches(self, steps: Iterable[int], ema: nn.Module, largest: bool = False) -> Generator[Any, None, None]:
        if self.stage.clip is None:
            return super().batches(steps, ema, largest)
        requests = map(self._timed, self.sampler.shards(self.stage, steps, largest))
        return self._detected_clips(requests) if "detector" in self.stage.frozen else self._loaded_clips(requests)

    def losses(self, batch: ImageBatch | ClipBatch) -> dict[str, Loss]:
        if isinstance(batch, ImageBatch):
            return super().losses(batch)
        losses: dict[str, Loss] = {}
        detected = [clip for clip in batch.clips if isinstance(clip, DetectedClip)]
        if not detected:
            losses, detected = detect_jointly(self.model, batch, self.dtype, self.stage.drop_loss)
        return losses | {IDENTITY: batch.identity_loss(decoder_of(self.model), detected)}

    def evaluate(self, ema: nn.Module) -> Evaluation | None:
        if self.data.val is None:
            return None
        found, val = self._detect(ema, self.scored)
        fitting = self._detect(ema, self._fitting)[1] if self._fitting and decoder_of(ema).has_learnt else None
        metrics = self._validate(found)
        threshold = metrics["operating_point"]["score"]
        return self.ranks.from_leader(lambda: evaluate_trackers(ema, metrics, threshold, fitting, val))

    def evaluation_seconds(self, ema: nn.Module) -> float:
        seconds = super().evaluation_seconds(ema)
        if self.stage.clip is None or self.data.val is None:
            return seconds
        detecting = seconds * (1 + len(self._fitting or ()) / len(self.scored))
        return detecting + comparing_seconds(ema, self._fitting, self.scored)

    def request(self, stage: Stage, step: int) -> BatchRequest:
        request = super().request(stage, step)
        return self._timed(request) if stage.clip else request

    def _card(self, ema: nn.Module, metrics: Metrics) -> ModelCard:
        return with_tuning(super()._card(ema, metrics), metrics)

    def _detect(self, model: nn.Module, split: Split) -> tuple[list[Instances], Detected]:
        found, tracked = zip(*self._predict_together(model, split, apart_for_tracking), strict=True)
        return list(found), Detected(split, tracked, self._crowds_as_objects)

    def _timed(self, request: BatchRequest) -> BatchRequest:
        """With each key as the start of a clip."""
        assert request.clip is not None
        keys = []
        for key in request.keys:
            first, times = self._timeline.draw(key.image, request.clip, random_for(request.seed, key, TIMES))
            keys.append(key._replace(image=first, times=times))
        return replace(request, keys=tuple(keys))

    def _loaded_clips(self, requests: Iterator[BatchRequest]) -> Generator[ClipBatch, None, None]:
        assert self.stage.clip is not None
        with closing(self._load(requests)) as loader:
            for batch in loader:
                clips, start = [], 0
                for key in batch.request.keys:
                    frames = slice(start, start := start + len(key.times))
                    clips.append(LoadedClip(key, batch.pixels[frames], batch.objects[frames]))
                yield ClipBatch(batch.request.seed, self.stage.clip, clips)

    def _detected_clips(self, requests: Iterator[BatchRequest]) -> Generator[ClipBatch, None, None]:
        """The frozen detector runs folded and in fp32, as it will when it tracks."""
        clip, views = self.stage.clip, self.stage.views or 0
        assert clip is not None
        detector = folded(self.model, self.model.example_input()).to(memory_format=torch.channels_last)
        view_count = views * (clip.pool or len(self.data.train)) * (1 if self._timeline.is_video else clip.length)
        compute, chunk = partial(_identified_rows, detector, self.device), 2 if self.device.type == "cpu" else 8
        self._views = ViewCache(self._load, compute, chunk, self.new_cache(), view_count)
        asked, ahead = tee(requests)
        with closing(self._views.outputs(map(self._frame_by_frame, ahead))) as outputs:
            for (_, rows, _), request in zip(outputs, asked, strict=True):
                frames = iter(rows)
                clips = [DetectedClip.of_frames(key, list(islice(frames, len(key.times)))) for key in request.keys]
                yield ClipBatch(request.seed, clip, clips)

    def _frame_by_frame(self, request: BatchRequest) -> BatchRequest:
        """With a key for each frame. With fixed views, all of a video shares each view's augmentation."""
        frames: list[SampleKey] = []
        for key in request.keys:
            if views := self.stage.views:
                view = int(random_for(request.seed, key, FRAMES).integers(views))
                key = key._replace(stream=Stream.VIEW, counters=(self._timeline.span(key.image).start, view))
            if self._timeline.is_video:
                frames += [key._replace(image=key.image + time, times=(0,)) for time in key.times]
            else:
                frames += [key._replace(times=(time,)) for time in key.times]
        return replace(request, keys=tuple(frames))


@torch.no_grad()
def _identified_rows(detector: Detector, device: torch.device, batch: Batch) -> list[Tensor]:
    images = detector.normalise(batch.pixels.to(device, non_blocking=True))
    features = detector.backbone(images)
    embedded = detector.embed(images, features, detector.outputs(features, batch.request.size), LEAST_SCORE)
    return [
        identified(found, embeddings, truth, detector.class_count).cpu()
        for (found, embeddings), truth in zip(embedded, batch.objects, strict=True)
    ]
