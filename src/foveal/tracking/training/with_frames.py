"""Training a detector and the tracker on top of it. Its stages train the one, the other, or both."""

import time
from collections import deque
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace

import msgspec
from torch import Tensor, nn

from foveal.core.card import ModelCard
from foveal.core.drawing import contact_sheet
from foveal.core.instances import Instances
from foveal.engine.task import Evaluation, OneOffWork
from foveal.geometry.arrays import Pixels
from foveal.labels.dataset import Split
from foveal.loading.sampling import BatchRequest, SampleKey, Stream
from foveal.metrics.detection import Metrics
from foveal.models.detector import Detector, Loss, Role
from foveal.tracking.training.batches import FRAMES, TIMES, ClipBatch, Filmed, Sighted, random_for
from foveal.tracking.training.comparison import Detected, fitting_part
from foveal.tracking.training.evaluation import IDENTITY, comparing_seconds, decoder_of, judged, with_tuning
from foveal.tracking.training.frozen_detector import FrozenDetector
from foveal.tracking.training.joint import detect_jointly
from foveal.tracking.trials import apart_for_tracking
from foveal.training.detection import DetectionTask, ImageBatch
from foveal.training.recipe import Stage

_PICTURED_FRAMES = 16


class TrackingTask:
    def __init__(self, detection: DetectionTask, crowds_as_objects: bool) -> None:
        self._crowds_as_objects = crowds_as_objects
        self._detection, self.model, self._timeline = detection, detection.model, detection.sampler.timeline
        self.sample_count, self.input_size = detection.sample_count, detection.input_size
        self.validates, self.card = detection.validates, detection.card
        self._fitting = fitting_part(detection.train)
        self._stage = Stage(name="none")
        self._frozen: FrozenDetector | None = None

    @property
    def loss_weights(self) -> Mapping[str, float]:
        detecting = {} if "detector" in self._stage.frozen else self.model.loss_weights
        return {**detecting, **({IDENTITY: 1.0} if self._stage.clip else {})}

    def roles(self) -> dict[str, Role]:
        return self.model.roles()

    def enter(self, stage: Stage) -> None:
        self._stage = stage
        # A clip's frames are too alike to estimate the norms' statistics from.
        self._detection.enter(msgspec.structs.replace(stage, frozen=(*stage.frozen, "norms")) if stage.clip else stage)
        if "detector" in stage.frozen:
            self.model.eval().requires_grad_(False)
        decoder_of(self.model).train(bool(stage.clip)).requires_grad_(bool(stage.clip))

    def batches(self, requests: Iterator[BatchRequest]) -> Generator[ImageBatch | ClipBatch, None, None]:
        self._frozen = None
        if self._stage.clip is None:
            return (yield from self._detection.batches(requests))
        timed = map(self._timed, requests)
        return (yield from self._sighted(timed) if "detector" in self._stage.frozen else self._filmed(timed))

    def one_off_work(self) -> OneOffWork:
        if self._stage.clip is None:
            return self._detection.one_off_work()
        return self._frozen.one_off_work() if self._frozen else OneOffWork()

    def losses(self, batch: ImageBatch | ClipBatch) -> dict[str, Loss]:
        if isinstance(batch, ImageBatch):
            return self._detection.losses(batch)
        losses: dict[str, Loss] = {}
        sighted = [clip for clip in batch.clips if isinstance(clip, Sighted)]
        if not sighted:
            losses, sighted = detect_jointly(self.model, batch, self._detection.dtype, self._stage.drop_loss)
        return losses | {IDENTITY: batch.identity_loss(decoder_of(self.model), sighted)}

    def evaluate(self, model: nn.Module) -> Evaluation:
        detection = self._detection
        found, val = self._detect(model, detection.scored)
        fits = self._fitting is not None and decoder_of(model).has_learnt
        fitting = self._detect(model, self._fitting)[1] if self._fitting and fits else None
        metrics = detection.score(found)
        threshold = metrics["operating_point"]["score"]
        return detection.ranks.from_leader(lambda: judged(model, metrics, threshold, fitting, val))

    def evaluation_seconds(self, model: nn.Module) -> float:
        val = self._detection.scored
        if self._stage.clip is None or not self.validates:
            return self._detection.evaluation_seconds(model)
        detecting = self._detection.evaluation_seconds(model) * (1 + len(self._fitting or ()) / len(val))
        return detecting + comparing_seconds(model, self._fitting, val)

    def sample_validation(self, share: float) -> float:
        return self._detection.sample_validation(share)

    def scored_card(self, model: nn.Module, metrics: Metrics) -> ModelCard:
        return with_tuning(self._detection.scored_card(model, metrics), metrics)

    def picture(self, request: BatchRequest) -> Pixels:
        if request.clip is None:
            return self._detection.picture(request)
        sample = self._detection.sampler.sample(request, self._timed(request).draws[0])
        shown = list(zip(sample.objects, sample.frames, strict=True))[:_PICTURED_FRAMES]
        return contact_sheet([objects.draw(frame) for objects, frame in shown])

    def validation_pictures(self, model: nn.Module, metrics: Metrics) -> dict[str, Pixels]:
        return self._detection.validation_pictures(model, metrics)

    def evidence(self, requests: Sequence[BatchRequest]) -> tuple[dict[str, Tensor], list[str]]:
        return self._detection.evidence([self._timed(request) if request.clip else request for request in requests])

    def _detect(self, model: nn.Module, split: Split) -> tuple[list[Instances], Detected]:
        assert isinstance(model, Detector)
        found, tracked = zip(*self._detection.predict(model, split, apart_for_tracking), strict=True)
        return list(found), Detected(split, tracked, self._crowds_as_objects)

    def _timed(self, request: BatchRequest) -> BatchRequest:
        """With each draw as the start of a clip."""
        assert request.clip is not None
        draws = []
        for draw in request.draws:
            first, times = self._timeline.draw(draw.image, request.clip, random_for(request.seed, draw, TIMES))
            draws.append(draw._replace(image=first, times=times))
        return replace(request, draws=tuple(draws))

    def _filmed(self, requests: Iterator[BatchRequest]) -> Generator[ClipBatch, None, None]:
        assert self._stage.clip is not None
        with closing(self._detection.load(requests)) as loader:
            for loaded in loader:
                clips, start = [], 0
                for draw in loaded.request.draws:
                    frames = slice(start, start := start + len(draw.times))
                    clips.append(Filmed(draw, loaded.pixels[frames], loaded.objects[frames]))
                yield ClipBatch(loaded.request.seed, self._stage.clip, clips)

    def _sighted(self, requests: Iterator[BatchRequest]) -> Generator[ClipBatch, None, None]:
        clip, views = self._stage.clip, self._stage.views or 0
        assert clip is not None
        view_count = views * (clip.pool or self.sample_count) * (1 if self._timeline.is_video else clip.length)
        frozen = self._frozen = FrozenDetector(self.model, self._detection.new_cache(), view_count)
        asked: deque[dict[SampleKey, list[SampleKey]]] = deque()

        def misses() -> Iterator[BatchRequest]:
            for request in requests:
                asked.append({draw: self._frames_of(request.seed, draw) for draw in request.draws})
                yield replace(request, draws=frozen.missing(frame for own in asked[-1].values() for frame in own))

        with closing(frozen), closing(self._detection.load(misses())) as loader:
            resumed = time.monotonic()
            for loaded in loader:
                fresh = frozen.look(loaded, resumed)
                clips = [
                    Sighted.of_frames(draw, [fresh[one] if one in fresh else frozen.kept(one) for one in frames])
                    for draw, frames in asked.popleft().items()
                ]
                yield ClipBatch(loaded.request.seed, clip, clips)
                resumed = time.monotonic()

    def _frames_of(self, seed: int, clip: SampleKey) -> list[SampleKey]:
        """A draw for each frame. With fixed views, all of a video shares each view's augmentation."""
        if views := self._stage.views:
            view = int(random_for(seed, clip, FRAMES).integers(views))
            clip = clip._replace(stream=Stream.VIEW, counters=(self._timeline.span(clip.image).start, view))
        if self._timeline.is_video:
            return [clip._replace(image=clip.image + time, times=(0,)) for time in clip.times]
        return [clip._replace(times=(time,)) for time in clip.times]
