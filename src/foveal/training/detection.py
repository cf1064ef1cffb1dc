"""Training a detector on still images."""

import math
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import numpy as np
import torch
from torch import Tensor, nn

from foveal.core.card import ModelCard
from foveal.core.errors import FovealError
from foveal.core.instances import Instances
from foveal.core.messages import note
from foveal.engine.ranks import Ranks
from foveal.engine.task import Evaluation, OneOffWork, StageSetup, Task
from foveal.geometry.arrays import Pixels
from foveal.inference.evaluation import scoring_limit
from foveal.inference.predictor import Predictor
from foveal.inference.runner import SCORING_THRESHOLD, Runner, batched
from foveal.inference.tiling import Tiler, tiled
from foveal.labels.dataset import Split
from foveal.loading.image_source import DECODED_BYTES, Decoded, ImageSource
from foveal.loading.loader import Batch, BatchDataset, load_batches, painted_within, prefetch_to_device
from foveal.loading.sampling import BatchRequest, SampleKey
from foveal.loading.subsets import balanced_order, pool_order, subset, validation_sample
from foveal.metrics.detection import Metrics, deciding_error, deciding_score, score_detections
from foveal.metrics.operating_point import thresholds_at
from foveal.metrics.thresholds import best_common, fit_thresholds
from foveal.models.detector import Detector, Loss, Role, Targets
from foveal.models.devices import to_device
from foveal.models.storage import write_copies
from foveal.training.cache import DISK_BYTES, MEMORY_BYTES, TensorCache
from foveal.training.config import RunConfig
from foveal.training.data import TrainingData
from foveal.training.frozen import FrozenBackbone, ViewCache
from foveal.training.recipe import Stage
from foveal.training.sampling import BatchSampler

T = TypeVar("T")
_CALIBRATION_IMAGES = 64
"""Of the training images, on which the threshold is fitted where there is no validation."""
_INT8_IMAGES, _MOST_INT8_ERROR = 4, 0.25


@dataclass(frozen=True)
class ImageBatch:
    """B samples, as (B, H, W, 3) pixels or, behind a frozen backbone, as its (B, C, H, W) maps."""

    inputs: Tensor | list[Tensor]
    objects: list[Instances]
    size: tuple[int, int]

    def __len__(self) -> int:
        return len(self.objects)

    def __getitem__(self, samples: slice) -> "ImageBatch":
        inputs = self.inputs[samples] if isinstance(self.inputs, Tensor) else [level[samples] for level in self.inputs]
        return ImageBatch(inputs, self.objects[samples], self.size)


@dataclass
class DetectionTask(Task[Stage, Any]):
    model: Detector
    config: RunConfig
    data: TrainingData
    ranks: Ranks
    dtype: torch.dtype
    workers: int
    scratch: Path
    """Where the feature cache may spill to."""

    def __post_init__(self) -> None:
        self._whole = self.data.val or subset(self.data.images, _CALIBRATION_IMAGES)
        self.scored = self._whole
        """The images that give the scores or, with no validation, only the threshold."""
        self.predictions: list[Instances] | None = None
        """The last evaluation's, on rank 0."""
        self.sources = self.data.sources
        room, geometries = DECODED_BYTES // len(self.sources), self.model.geometries
        images = {name: ImageSource(split, geometries, Decoded(room)) for name, split in self.sources.items()}
        self.dataset = BatchDataset(images, self.model.preparation)
        self.device = next(self.model.parameters()).device
        self.stage: Stage
        self._trainable = [parameter for parameter in self.model.parameters() if parameter.requires_grad]
        self._views: ViewCache | None = None

    @cached_property
    def sampler(self) -> BatchSampler:
        counts = {name: len(split) for name, split in self.sources.items()}
        recipe, size = self.config.recipe, self.model.preparation.size
        is_pooled = any(stage.pool for stage in recipe.stages)
        priority = pool_order(self.data.train, self.data.is_taught).tolist() if is_pooled else ()
        return BatchSampler(recipe, self.config.seed, counts, size, self.ranks, priority)

    def roles(self) -> dict[str, Role]:
        return self.model.roles()

    def enter(self, stage: Stage) -> StageSetup:
        self.stage, self._views = stage, None
        self.model.train()
        self.unfreeze()
        if "backbone" in stage.frozen:
            self.model.backbone.eval().requires_grad_(False)
        scopes = {"norms": self.model, "backbone-norms": self.model.backbone}
        for module in (module for name in scopes.keys() & stage.frozen for module in scopes[name].modules()):
            if isinstance(module, nn.modules.batchnorm._NormBase):
                module.eval()
        return StageSetup(self.model.loss_weights)

    def unfreeze(self) -> None:
        """What the user had frozen before the run stays so."""
        for parameter in self._trainable:
            parameter.requires_grad_()

    def batches(self, steps: Iterable[int], ema: nn.Module, largest: bool = False) -> Generator[Any, None, None]:
        requests = self.sampler.shards(self.stage, steps, largest)
        return self._feature_batches(requests) if "backbone" in self.stage.frozen else self._pixel_batches(requests)

    def losses(self, batch: ImageBatch) -> dict[str, Loss]:
        targets = Targets.pad(batch.objects, self.device, self.model.heads, batch.size)
        targets = replace(targets, drop_loss=self.stage.drop_loss)
        with torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32):
            if isinstance(batch.inputs, Tensor):
                outputs = self.model(self.model.normalise(to_device(batch.inputs, self.device)), targets)
            else:
                outputs = self.model.outputs(batch.inputs, batch.size, targets)
        return self.model.losses(outputs, targets)

    def evaluate(self, ema: nn.Module) -> Evaluation | None:
        if self.data.val is None:
            return None
        metrics = self._validate(self._predict_together(ema, self.scored, lambda objects: objects))
        return Evaluation(deciding_score(metrics), metrics, deciding_error(metrics))

    def save(self, ema: nn.Module, metrics: Metrics, files: Sequence[Path]) -> None:
        write_copies(files, ema.state_dict(), self._card(ema, metrics))

    def one_off_work(self) -> OneOffWork:
        return self._views.one_off_work() if self._views else OneOffWork()

    def evaluation_seconds(self, ema: nn.Module) -> float:
        started, predictor = time.monotonic(), self.predictor(ema)
        ready, trial = time.monotonic(), subset(self.scored, predictor.batch)
        # A first batch is slow, which matters only where many follow.
        for _ in range(2 if len(self.scored) > 8 * len(trial) else 1):
            begun = time.monotonic()
            self._score_alone(predictor, trial)
        sharers = self.ranks.count if self.data.val else 1
        return ready - started + (time.monotonic() - begun) * len(self.scored) / len(trial) / sharers

    def sample_validation(self, share: float) -> float:
        whole = self._whole
        self.scored = validation_sample(whole, share) if self.data.val else subset(whole, math.ceil(share * len(whole)))
        return len(self.scored) / len(whole)

    def request(self, stage: Stage, step: int) -> BatchRequest:
        """The batch of a step, over all ranks."""
        return self.sampler.request(stage, step)

    def pictures(self, request: BatchRequest) -> Iterator[Pixels]:
        """The samples with their labels or, of clips, the first one's frames."""
        for key in request.keys[: 1 if request.clip else None]:
            sample = self.dataset.sample(request, key)
            yield from map(Instances.draw, sample.objects, sample.frames)

    def tensors(self, request: BatchRequest) -> dict[str, Tensor]:
        """The samples, to debug a step with."""
        if isinstance(batch := self.dataset[request], FovealError):
            raise batch
        targets = Targets.pad(batch.objects)
        return {"pixels": batch.pixels, "boxes": targets.boxes, "classes": targets.classes, "present": targets.present}

    def predictor(self, model: nn.Module) -> Runner | Tiler:
        assert isinstance(model, Detector)
        return tiled(Predictor(model, self.device), self.config.card().tile)

    def predict(self, predictor: Runner | Tiler, split: Split, images: Iterable[int]) -> Iterator[Instances]:
        limit = scoring_limit(split, self.config.card().tile)
        indices = list(images)
        found = predictor.stream(map(split.image, indices), SCORING_THRESHOLD, limit)
        return (objects[split.scorable(index, objects)] for index, objects in zip(indices, found, strict=True))

    def new_cache(self) -> TensorCache:
        """With this rank's share of the machine's room."""
        return TensorCache(self.scratch, MEMORY_BYTES // self.ranks.local_count, DISK_BYTES // self.ranks.local_count)

    def _load(self, requests: Iterator[BatchRequest]) -> Generator[Batch, None, None]:
        return load_batches(self.dataset, requests, self.workers, pinned=self.device.type == "cuda")

    def _pixel_batches(self, requests: Iterator[BatchRequest]) -> Generator[ImageBatch, None, None]:
        on_cuda = self.device.type == "cuda"
        if on_cuda:
            requests = (painted_within(request, self.model.preparation.size) for request in requests)
        with closing(self._load(requests)) as loader:
            for batch in prefetch_to_device(loader, self.device) if on_cuda else loader:
                yield ImageBatch(batch.pixels, batch.objects, batch.request.size)

    def _frozen_backbone(self) -> FrozenBackbone:
        backbone, train = FrozenBackbone(self.model, self.dtype), self.data.train
        if not self.config.recipe.int8:
            return backbone
        if not backbone.can_quantise:
            note("The frozen backbone runs in floating point, as it cannot run in INT8 on this machine.")
            return backbone
        images = map(train.image, balanced_order(train)[:_INT8_IMAGES].tolist())
        error = backbone.quantise(torch.from_numpy(np.stack([*map(self.model.preparation.prepare, images)])))
        if error <= _MOST_INT8_ERROR:
            return backbone
        note(f"The frozen backbone runs in floating point, as INT8 changes its features by {error:.0%}.")
        return FrozenBackbone(self.model, self.dtype)

    def _feature_batches(self, requests: Iterator[BatchRequest]) -> Generator[ImageBatch, None, None]:
        backbone = self._frozen_backbone()
        if not self.stage.views:
            with closing(self._load(requests)) as loader:
                for batch in loader:
                    yield ImageBatch(backbone.run(batch.pixels), batch.objects, batch.request.size)
            return
        chunk, cache = 4 if self.device.type == "cpu" else 8, self.new_cache()
        self._views = ViewCache(self._load, backbone.packed, chunk, cache, self.sampler.view_count(self.stage))
        kept: dict[SampleKey, Instances] = {}
        with closing(self._views.outputs(requests)) as outputs:
            for request, rows, loaded in outputs:
                fresh = dict(zip(loaded.request.keys, loaded.objects, strict=True))
                kept |= {key: objects.compact(request.size) for key, objects in fresh.items() if key in cache}
                objects = [fresh[key] if key in fresh else kept[key] for key in request.keys]
                yield ImageBatch(backbone.unpacked(rows), objects, request.size)

    def _predict_together(self, model: nn.Module, split: Split, keep: Callable[[Instances], T]) -> list[T]:
        """What is kept of each image's objects, on every rank."""
        predictor = self.predictor(model)
        # Ranks take whole batches, so that each image is predicted once, beside the same others as on one rank.
        batches = list(batched(range(len(split)), predictor.batch))[self.ranks.rank :: self.ranks.count]
        mine = [index for batch in batches for index in batch]
        shard = dict(zip(mine, map(keep, self.predict(predictor, split, mine)), strict=True))
        found = {index: objects for part in self.ranks.gather(shard) for index, objects in part.items()}
        return [found[index] for index in range(len(split))]

    def _validate(self, found: list[Instances]) -> Metrics:
        """The scores of the validation images' predictions, on every rank."""
        self.predictions = found if self.ranks.leads else None
        metrics = self.ranks.from_leader(lambda: self._score(self.scored, found))
        is_sample = len(self.scored) < len(self._whole)
        return metrics | ({"sample": {"images": len(self.scored), "of": len(self._whole)}} if is_sample else {})

    def _card(self, ema: nn.Module, metrics: Metrics) -> ModelCard:
        """With these scores, or with none. Either way its thresholds are fitted."""
        point = (metrics or self._score_alone(self.predictor(ema), self.scored))["operating_point"]
        held_out = {f"hold-out {number}": digest for number, digest in enumerate(self.data.held_out, 1)}
        seen = self._whole.fingerprint() | held_out if metrics else {}
        card = self.config.card().with_thresholds(thresholds_at(point))
        return msgspec.structs.replace(card, scores=metrics, validated_on=seen)

    def _score_alone(self, predictor: Runner | Tiler, split: Split) -> Metrics:
        return self._score(split, list(self.predict(predictor, split, range(len(split)))))

    def _score(self, split: Split, found: list[Instances]) -> Metrics:
        truth, classes = split.labels(self.model.geometries), split.class_map
        by_class = partial(fit_thresholds, classes=classes, recall_targets=self.config.request.recall or {})
        return score_detections(
            truth, found, classes, split.sizes, thresholds=by_class if self.data.val else best_common
        )
