"""The tasks that train a tracker: with a detector on frames, or on box tracks alone."""

from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import islice, tee
from typing import Any

import msgspec
import numpy as np
import torch
from torch import Tensor, nn

from foveal.core.card import ModelCard
from foveal.core.instances import Instances
from foveal.core.preprocessing import PADDING
from foveal.core.seeds import Stream
from foveal.engine.task import Evaluation, StageSetup
from foveal.geometry.arrays import Pixels
from foveal.labels.dataset import Split
from foveal.loading.clips import Clip
from foveal.loading.loader import Batch
from foveal.loading.sampling import BatchRequest, SampleKey
from foveal.metrics.detection import Metrics
from foveal.metrics.operating_point import thresholds_at
from foveal.models.detector import Detector, Loss
from foveal.models.devices import placed, to_device
from foveal.models.folding import folded
from foveal.models.motip.decoder import IDENTITY, IdentityDecoder
from foveal.models.motip.trajectories import Observations
from foveal.tracking.training import simulation
from foveal.tracking.training.batches import (
    FRAMES,
    LEAST_SCORE,
    TIMES,
    ClipBatch,
    DetectedClip,
    LoadedClip,
    detect_jointly,
    identified,
    random_for,
    with_evidence,
)
from foveal.tracking.training.comparison import compare, comparing_seconds, fitting_part, with_tuning
from foveal.tracking.truth import Detected, apart_for_tracking
from foveal.training.config import RunConfig
from foveal.training.detection import DetectionTask, ImageBatch
from foveal.training.frozen import ViewCache
from foveal.training.recipe import Stage

_PICTURE_SIDE = 320


class TrackingTask(DetectionTask):
    """A detector and the tracker on top of it. A stage with no clip trains the detector alone."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._timeline, self._fitting = self.dataset.timeline, fitting_part(self.data.train)
        self._crowds_as_objects = bool(self.config.request.crowds_as_objects)

    def enter(self, stage: Stage) -> StageSetup:
        # A clip's frames are too alike to estimate the norms' statistics from.
        setup = super().enter(msgspec.structs.replace(stage, frozen=(*stage.frozen, "norms")) if stage.clip else stage)
        if "detector" in stage.frozen:
            self.model.eval().requires_grad_(False)
        _decoder_of(self.model).train(bool(stage.clip)).requires_grad_(bool(stage.clip))
        if stage.clip is None:
            return setup
        detecting = {} if "detector" in stage.frozen else setup.loss_weights
        return StageSetup({**detecting, IDENTITY: 1.0}, stage.clip.length, slows_evaluation=True)

    def batches(self, steps: Iterable[int], ema: nn.Module, largest: bool = False) -> Generator[Any, None, None]:
        if (clip := self.stage.clip) is None:
            return super().batches(steps, ema, largest)
        requests = (self._timed(request, clip) for request in self.sampler.shards(self.stage, steps, largest))
        return (self._detected_clips if "detector" in self.stage.frozen else self._loaded_clips)(requests, clip)

    def losses(self, batch: ImageBatch | ClipBatch) -> dict[str, Loss]:
        if isinstance(batch, ImageBatch):
            return super().losses(batch)
        losses: dict[str, Loss] = {}
        detected = [clip for clip in batch.clips if isinstance(clip, DetectedClip)]
        if not detected:
            losses, detected = detect_jointly(self.model, batch, self.dtype, self.stage.drop_loss)
        return losses | {IDENTITY: batch.identity_loss(_decoder_of(self.model), detected)}

    def evaluate(self, ema: nn.Module) -> Evaluation | None:
        if self.data.val is None:
            return None
        found, val = self._detect(ema, self.scored)
        fitting = self._detect(ema, self._fitting)[1] if self._fitting and _decoder_of(ema).has_learnt else None
        metrics = self._validate(found)
        thresholds = thresholds_at(metrics["operating_point"])
        tracking = self.ranks.from_leader(lambda: compare(_decoder_of(ema), thresholds, fitting, val))
        return tracking._replace(metrics=metrics | tracking.metrics)

    def evaluation_seconds(self, ema: nn.Module) -> float:
        seconds = super().evaluation_seconds(ema)
        if self.stage.clip is None or self.data.val is None:
            return seconds
        detecting = seconds * (1 + len(self._fitting or ()) / len(self.scored))
        return detecting + comparing_seconds(_decoder_of(ema), self._fitting, self.scored)

    def sample_validation(self, share: float) -> float:
        """The frames that settings are fitted on shrink alike, as they are most of the cost."""
        share = super().sample_validation(share)
        self._fitting = fitting_part(self.data.train, share)
        return share

    def request(self, stage: Stage, step: int) -> BatchRequest:
        request = super().request(stage, step)
        return self._timed(request, stage.clip) if stage.clip else request

    def _card(self, ema: nn.Module, metrics: Metrics) -> ModelCard:
        return with_tuning(super()._card(ema, metrics), metrics)

    def _detect(self, model: nn.Module, split: Split) -> tuple[list[Instances], Detected]:
        found, tracked = zip(*self._predict_together(model, split, apart_for_tracking), strict=True)
        return list(found), Detected(split, tracked, self._crowds_as_objects)

    def _timed(self, request: BatchRequest, clip: Clip) -> BatchRequest:
        """With each key as the start of a clip."""
        keys = []
        for key in request.keys:
            first, times = self._timeline.draw(key.image, clip, random_for(request.seed, key, TIMES))
            keys.append(key._replace(image=first, times=times))
        return replace(request, keys=tuple(keys))

    def _loaded_clips(self, requests: Iterator[BatchRequest], clip: Clip) -> Generator[ClipBatch, None, None]:
        with closing(self._load(requests)) as loader:
            for batch in loader:
                clips, start = [], 0
                for key in batch.request.keys:
                    frames = slice(start, start := start + len(key.times))
                    clips.append(LoadedClip(key, batch.pixels[frames], batch.objects[frames]))
                yield ClipBatch(batch.request.seed, clip, clips)

    def _detected_clips(self, requests: Iterator[BatchRequest], clip: Clip) -> Generator[ClipBatch, None, None]:
        """The frozen detector runs folded and in fp32, as it will when it tracks."""
        views = self.stage.views or 0
        detector = placed(folded(self.model, self.model.example_input()), self.device)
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


class BoxTrackingTask(TrackingTask):
    """Its detections are simulated from the labels."""

    def batches(self, steps: Iterable[int], ema: nn.Module, largest: bool = False) -> Generator[ClipBatch, None, None]:
        assert self.stage.clip is not None
        for request in self.sampler.shards(self.stage, steps):
            simulated = [(key, self._simulate(request, key)) for key in request.keys]
            clips = [DetectedClip(key, seen, torch.zeros(len(seen.times), 0)) for key, seen in simulated]
            yield ClipBatch(request.seed, self.stage.clip, clips)

    def evaluate(self, ema: nn.Module) -> Evaluation | None:
        def detected(split: Split | None) -> Detected:
            assert split is not None
            return Detected(split, simulation.detections_of(split), self._crowds_as_objects, has_frames=False)

        if self.data.val is None:
            return None
        return self.ranks.from_leader(
            lambda: compare(_decoder_of(ema), simulation.THRESHOLDS, detected(self._fitting), detected(self.scored))
        )

    def evaluation_seconds(self, ema: nn.Module) -> float:
        return comparing_seconds(_decoder_of(ema), self._fitting, self.scored) if self.data.val else 0.0

    def request(self, stage: Stage, step: int) -> BatchRequest:
        """Its clips' times are drawn as they are simulated."""
        return self.sampler.request(stage, step)

    def pictures(self, request: BatchRequest) -> Iterator[Pixels]:
        """The frames of one clip, on grey."""
        assert request.clip is not None
        seen = self._simulate(request, request.keys[0])
        corners = seen.boxes.reshape(-1, 2) if len(seen.boxes) else np.eye(2)
        scale = _PICTURE_SIDE / np.ptp(corners, axis=0).max()
        width, height = (np.ptp(corners, axis=0) * scale).astype(int).clip(min=32)
        boxes, ids = (seen.boxes - np.tile(corners.min(axis=0), 2)) * scale, np.unique(seen.identities)
        objects = Instances(boxes, seen.classes, track_ids=np.searchsorted(ids[ids >= 0], seen.identities, "right"))
        objects = objects.replace(class_map=self.data.train.class_map)
        blank = np.full((height, width, 3), PADDING, np.uint8)
        return (objects[seen.times == time].draw(blank) for time in range(request.clip.length))

    def tensors(self, request: BatchRequest) -> dict[str, Tensor]:
        clips = enumerate(self._simulate(request, key)._asdict() for key in request.keys)
        return {f"{number}/{name}": torch.from_numpy(column) for number, clip in clips for name, column in clip.items()}

    def _card(self, ema: nn.Module, metrics: Metrics) -> ModelCard:
        return with_tuning(self.config.card().with_thresholds(simulation.THRESHOLDS), metrics)

    def _simulate(self, request: BatchRequest, key: SampleKey) -> Observations:
        assert request.clip is not None
        return simulation.simulated_clip(self.data.train, self._timeline, request.clip, request.seed, key)


def tracking_task(model: Detector, config: RunConfig, *others: Any) -> TrackingTask:
    """The arguments are those of `DetectionTask`."""
    return (TrackingTask if config.architecture.detects else BoxTrackingTask)(model, config, *others)


def _decoder_of(model: nn.Module) -> IdentityDecoder:
    assert isinstance(model, Detector)
    assert model.tracker is not None
    return model.tracker


@torch.no_grad()
def _identified_rows(detector: Detector, device: torch.device, batch: Batch) -> list[Tensor]:
    images = detector.normalise(to_device(batch.pixels, device))
    features = detector.backbone(images)
    embedded = detector.embed(images, features, detector.outputs(features, batch.request.size), LEAST_SCORE)
    return [
        identified(found, with_evidence(detector, found, embeddings, pixels), truth, detector.class_count).cpu()
        for (found, embeddings), truth, pixels in zip(embedded, batch.objects, batch.pixels, strict=True)
    ]
