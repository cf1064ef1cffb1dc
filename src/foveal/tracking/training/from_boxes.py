"""Training a tracker on box tracks alone."""

from collections.abc import Generator, Iterable, Iterator

import msgspec
import numpy as np
import torch
from torch import Tensor, nn

from foveal.core.card import ModelCard
from foveal.core.instances import Instances
from foveal.core.preprocessing import PADDING
from foveal.engine.task import Evaluation
from foveal.geometry.arrays import Pixels
from foveal.labels.dataset import Split
from foveal.loading.sampling import BatchRequest, SampleKey
from foveal.metrics.detection import Metrics
from foveal.models.motip.trajectories import Observations
from foveal.tracking.training import simulation
from foveal.tracking.training.batches import FAULTS, TIMES, ClipBatch, DetectedClip, random_for
from foveal.tracking.training.comparison import Detected
from foveal.tracking.training.evaluation import comparing_seconds, evaluate_trackers, with_tuning
from foveal.tracking.training.with_frames import TrackingTask
from foveal.training.recipe import Stage

_PICTURE_SIDE = 320
_FAULTLESS_SHARE = 0.25
"""Of the clips. The others have anything up to the stage's faults."""
_HIDDEN_FROM = 0.7, 1.2
"""The range of the share of an object that must be covered to hide it. Above 1, a clip hides nothing."""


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
            return Detected(split, simulation.detections_of(split), self._crowds_as_objects)

        if self.data.val is None:
            return None
        return self.ranks.from_leader(
            lambda: evaluate_trackers(ema, {}, simulation.THRESHOLD, detected(self._fitting), detected(self.scored))
        )

    def evaluation_seconds(self, ema: nn.Module) -> float:
        return comparing_seconds(ema, self._fitting, self.scored) if self.data.val else 0.0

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
        return with_tuning(msgspec.structs.replace(self.config.card(), threshold=simulation.THRESHOLD), metrics)

    def _simulate(self, request: BatchRequest, key: SampleKey) -> Observations:
        clip, timing = request.clip, random_for(request.seed, key, TIMES)
        assert clip is not None

        def labelled(image: int) -> Observations:
            return simulation.labelled(
                self.data.train, self._timeline.images(*self._timeline.draw(image, clip, timing))
            )

        seen, random = labelled(key.image), random_for(request.seed, key, FAULTS)
        if (mixup := key.augment.mixup) and random.random() < mixup.probability:
            seen = simulation.overlaid(seen, labelled(int(random.integers(len(self.data.train)))), random)
        if clip.faults:
            seen = simulation.in_view(seen, random.uniform(*_HIDDEN_FROM))
        faults = max(0, random.random() - _FAULTLESS_SHARE) / (1 - _FAULTLESS_SHARE)
        return simulation.detected(seen, faults * clip.faults, random)[0]
