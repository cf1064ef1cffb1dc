"""Training a tracker on box tracks alone."""

from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass

import msgspec
import numpy as np
import torch
from torch import Tensor, nn

from foveal.core.card import ModelCard
from foveal.core.drawing import contact_sheet
from foveal.core.instances import Instances
from foveal.core.preprocessing import PADDING
from foveal.engine.ranks import Ranks
from foveal.engine.task import Evaluation, OneOffWork
from foveal.geometry.arrays import Pixels
from foveal.labels.dataset import Split
from foveal.loading.clips import Timeline
from foveal.loading.sampling import BatchRequest, SampleKey
from foveal.loading.subsets import validation_sample
from foveal.metrics.detection import Metrics
from foveal.models.detector import Detector, Loss, Role
from foveal.models.motip.trajectories import Observations
from foveal.tracking.training import simulation
from foveal.tracking.training.batches import FAULTS, TIMES, ClipBatch, Sighted, random_for
from foveal.tracking.training.comparison import Detected, fitting_part
from foveal.tracking.training.evaluation import IDENTITY, comparing_seconds, decoder_of, judged, with_tuning
from foveal.training.recipe import Stage

_PICTURED_FRAMES, _PICTURE_SIDE = 16, 320
_FAULTLESS_SHARE = 0.25
"""Of the clips. The others have anything up to the stage's faults."""
_HIDDEN_FROM = 0.7, 1.2
"""The range of the share of an object that must be covered to hide it. Above 1, a clip hides nothing."""


@dataclass
class BoxTrackingTask:
    model: Detector
    card: ModelCard
    train: Split
    val: Split | None
    ranks: Ranks
    crowds_as_objects: bool

    def __post_init__(self) -> None:
        self.sample_count, self.input_size = len(self.train), self.model.preparation.size
        self.validates, self.loss_weights = self.val is not None, {IDENTITY: 1.0}
        self._timeline, self._fitting = Timeline(self.train), fitting_part(self.train)
        self._scored = self.val

    def roles(self) -> dict[str, Role]:
        return self.model.roles()

    def enter(self, stage: Stage) -> None:
        self.model.train()

    def batches(self, requests: Iterator[BatchRequest]) -> Generator[ClipBatch, None, None]:
        for request in requests:
            assert request.clip is not None
            clips = [(draw, self._simulate(request, draw)) for draw in request.draws]
            sighted = [Sighted(draw, seen, torch.zeros(len(seen.times), 0)) for draw, seen in clips]
            yield ClipBatch(request.seed, request.clip, sighted)

    def one_off_work(self) -> OneOffWork:
        return OneOffWork()

    def losses(self, batch: ClipBatch) -> dict[str, Loss]:
        sighted = [clip for clip in batch.clips if isinstance(clip, Sighted)]
        return {IDENTITY: batch.identity_loss(decoder_of(self.model), sighted)}

    def evaluate(self, model: nn.Module) -> Evaluation:
        def detected(split: Split | None) -> Detected:
            assert split is not None
            return Detected(split, simulation.detections_of(split), self.crowds_as_objects)

        return self.ranks.from_leader(
            lambda: judged(model, {}, simulation.THRESHOLD, detected(self._fitting), detected(self._scored))
        )

    def evaluation_seconds(self, model: nn.Module) -> float:
        return comparing_seconds(model, self._fitting, self._scored) if self._scored else 0.0

    def sample_validation(self, share: float) -> float:
        if self.val is None:
            return 1.0
        self._scored = validation_sample(self.val, share)
        return len(self._scored) / len(self.val)

    def scored_card(self, model: nn.Module, metrics: Metrics) -> ModelCard:
        return with_tuning(msgspec.structs.replace(self.card, threshold=simulation.THRESHOLD), metrics)

    def picture(self, request: BatchRequest) -> Pixels:
        """The first frames of one clip, on grey."""
        seen = self._simulate(request, request.draws[0])
        corners = seen.boxes.reshape(-1, 2) if len(seen.boxes) else np.eye(2)
        scale = _PICTURE_SIDE / np.ptp(corners, axis=0).max()
        width, height = (np.ptp(corners, axis=0) * scale).astype(int).clip(min=32)
        boxes, ids = (seen.boxes - np.tile(corners.min(axis=0), 2)) * scale, np.unique(seen.identities)
        objects = Instances(boxes, seen.classes, track_ids=np.searchsorted(ids[ids >= 0], seen.identities, "right"))
        objects, blank = objects.replace(class_map=self.train.class_map), np.full((height, width, 3), PADDING, np.uint8)
        return contact_sheet([objects[seen.times == time].draw(blank) for time in range(_PICTURED_FRAMES)])

    def validation_pictures(self, model: nn.Module, metrics: Metrics) -> dict[str, Pixels]:
        return {}

    def evidence(self, requests: Sequence[BatchRequest]) -> tuple[dict[str, Tensor], list[str]]:
        clips = [(draw, self._simulate(request, draw)) for request in requests for draw in request.draws]
        columns = ((number, *item) for number, (_, seen) in enumerate(clips) for item in seen._asdict().items())
        tensors = {f"{number}/{name}": torch.from_numpy(column) for number, name, column in columns}
        return tensors, [str(self.train.path(draw.image)) for draw, _ in clips]

    def _simulate(self, request: BatchRequest, draw: SampleKey) -> Observations:
        clip, timing = request.clip, random_for(request.seed, draw, TIMES)
        assert clip is not None

        def labelled(image: int) -> Observations:
            return simulation.labelled(self.train, self._timeline.images(*self._timeline.draw(image, clip, timing)))

        seen, random = labelled(draw.image), random_for(request.seed, draw, FAULTS)
        if (mixup := request.augment.mixup) and random.random() < mixup.probability:
            seen = simulation.overlaid(seen, labelled(int(random.integers(len(self.train)))), random)
        if clip.faults:
            seen = simulation.in_view(seen, random.uniform(*_HIDDEN_FROM))
        faults = max(0, random.random() - _FAULTLESS_SHARE) / (1 - _FAULTLESS_SHARE)
        return simulation.detected(seen, faults * clip.faults, random)[0]
