"""Training a detector or segmenter on still images."""

import math
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

import msgspec
import torch
from torch import Tensor, nn

from foveal.core.card import ModelCard
from foveal.core.drawing import contact_sheet
from foveal.core.errors import FovealError
from foveal.core.instances import Instances
from foveal.core.tiles import SMALLEST_TILE, TileGrid
from foveal.engine.hooks import Hook
from foveal.engine.ranks import Ranks
from foveal.engine.task import Evaluation, OneOffWork
from foveal.geometry import BOXES, GEOMETRIES
from foveal.geometry.arrays import Pixels
from foveal.geometry.warps import Warp
from foveal.inference.limits import scoring_limit
from foveal.inference.predictor import Predictor
from foveal.inference.runner import SCORING_THRESHOLD, Runner, batched
from foveal.inference.tiling import Tiler, tiled
from foveal.labels.dataset import Split
from foveal.loading.image_source import ImageSource
from foveal.loading.loader import Batch, BatchDataset, load_batches
from foveal.loading.prefetch import painted_within, prefetch_to_device
from foveal.loading.sampling import BatchRequest, SampleKey
from foveal.loading.subsets import subset, validation_sample
from foveal.loading.tiles import Tiles
from foveal.metrics.detection import Metrics, deciding_error, deciding_score, score_detections
from foveal.models.detector import Detector, Loss, Role, Targets
from foveal.training.cache import DISK_BYTES, MEMORY_BYTES, TensorCache
from foveal.training.frozen_backbone import FrozenBackbone
from foveal.training.recipe import Stage

T = TypeVar("T")
_PICTURED_IMAGES = 16
_CALIBRATION_IMAGES = 64
"""Of the training images, on which the threshold is fitted where there is no validation."""
_PICTURED_VALIDATION_IMAGES = 9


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
class DetectionTask(Hook):
    model: Detector
    card: ModelCard
    train: Split
    val: Split | None
    ranks: Ranks
    dtype: torch.dtype
    workers: int
    scratch: Path
    """Where the feature cache may spill to."""

    def __post_init__(self) -> None:
        self.sample_count, self.input_size = len(self.train), self.model.preparation.size
        self.validates = self.val is not None
        uncut = self.train.source if isinstance(self.train, Tiles) else self.train
        self._whole = self.val or subset(uncut, _CALIBRATION_IMAGES)
        self.scored = self._whole
        """The images that give the scores or, with no validation, only the threshold."""
        self._device = next(self.model.parameters()).device
        self._segments = self.model.mask_head is not None
        self.sampler = BatchDataset(ImageSource(self.train, self._segments), self.model.preparation)
        self._trainable = [parameter for parameter in self.model.parameters() if parameter.requires_grad]
        self._stage: Stage | None = None
        self._frozen: FrozenBackbone | None = None
        self._found: list[Instances] = []
        self.latest: list[Instances] | None = None
        self.best: list[Instances] | None = None

    def on_evaluation(self, metrics: Metrics, step: int, is_best: bool) -> None:
        self.best, self.latest = self.latest if is_best else self.best, None

    @property
    def loss_weights(self) -> Mapping[str, float]:
        return self.model.loss_weights

    def roles(self) -> dict[str, Role]:
        return self.model.roles()

    def enter(self, stage: Stage) -> None:
        self._stage = stage
        self.model.train()
        for parameter in self._trainable:
            parameter.requires_grad_()
        if "backbone" in stage.frozen:
            self.model.backbone.eval().requires_grad_(False)
        scopes = {"norms": self.model, "backbone-norms": self.model.backbone}
        for module in (module for name in scopes.keys() & stage.frozen for module in scopes[name].modules()):
            if isinstance(module, nn.modules.batchnorm._NormBase):
                module.eval()

    def batches(self, requests: Iterator[BatchRequest]) -> Generator[ImageBatch, None, None]:
        assert self._stage is not None
        self._frozen = None
        if "backbone" in self._stage.frozen:
            yield from self._feature_batches(requests, self._stage.views)
            return
        on_cuda = self._device.type == "cuda"
        if on_cuda:
            requests = (painted_within(request, self.input_size) for request in requests)
        with closing(self.load(requests)) as loader:
            for loaded in prefetch_to_device(loader, self._device) if on_cuda else loader:
                yield ImageBatch(loaded.pixels, loaded.objects, loaded.request.size)

    def one_off_work(self) -> OneOffWork:
        return self._frozen.one_off_work() if self._frozen else OneOffWork()

    def losses(self, batch: ImageBatch) -> dict[str, Loss]:
        assert self._stage is not None
        targets = Targets.pad(batch.objects, self._device, self.model.heads, batch.size)
        targets = replace(targets, drop_loss=self._stage.drop_loss)
        with torch.autocast(self._device.type, self.dtype, enabled=self.dtype != torch.float32):
            if isinstance(batch.inputs, Tensor):
                outputs = self.model(self.model.normalise(batch.inputs.to(self._device, non_blocking=True)), targets)
            else:
                outputs = self.model.outputs(batch.inputs, batch.size, targets)
        return self.model.losses(outputs, targets)

    def evaluate(self, model: nn.Module) -> Evaluation:
        assert isinstance(model, Detector)
        metrics = self.score(self.predict(model, self.scored, lambda objects: objects))
        return Evaluation(deciding_score(metrics), metrics, deciding_error(metrics))

    def predict(self, model: Detector, split: Split, keep: Callable[[Instances], T]) -> list[T]:
        """What is kept of each image's objects, on every rank."""
        predictor = self._predictor(model)
        # Ranks take whole batches, so that each image is predicted once, beside the same others as on one rank.
        batches = list(batched(range(len(split)), predictor.batch))[self.ranks.rank :: self.ranks.count]
        mine = [index for batch in batches for index in batch]
        shard = dict(zip(mine, map(keep, self._stream(predictor, split, mine)), strict=True))
        found = {index: objects for part in self.ranks.gather(shard) for index, objects in part.items()}
        return [found[index] for index in range(len(split))]

    def score(self, found: list[Instances]) -> Metrics:
        """Of the validation images' objects."""
        self.latest = found if self.ranks.leads else None
        self._found = found[:_PICTURED_VALIDATION_IMAGES]
        metrics = self.ranks.from_leader(lambda: self._score(self.scored, found))
        is_sample = len(self.scored) < len(self._whole)
        return metrics | ({"sample": {"images": len(self.scored), "of": len(self._whole)}} if is_sample else {})

    def evaluation_seconds(self, model: nn.Module) -> float:
        started, predictor = time.monotonic(), self._predictor(model)
        ready, trial = time.monotonic(), subset(self.scored, predictor.batch)
        # A first batch is slow, which matters only where many follow.
        for _ in range(2 if len(self.scored) > 8 * len(trial) else 1):
            begun = time.monotonic()
            self._score_alone(predictor, trial)
        sharers = self.ranks.count if self.validates else 1
        return ready - started + (time.monotonic() - begun) * len(self.scored) / len(trial) / sharers

    def sample_validation(self, share: float) -> float:
        whole = self._whole
        self.scored = (
            validation_sample(whole, share) if self.validates else subset(whole, math.ceil(share * len(whole)))
        )
        return len(self.scored) / len(whole)

    def scored_card(self, model: nn.Module, metrics: Metrics) -> ModelCard:
        threshold = (metrics or self._score_alone(self._predictor(model), self.scored))["operating_point"]["score"]
        seen = self._whole.fingerprint() if metrics else {}
        return msgspec.structs.replace(self.card, scores=metrics, threshold=threshold, validated_on=seen)

    def _score_alone(self, predictor: Runner | Tiler, split: Split) -> Metrics:
        return self._score(split, list(self._stream(predictor, split, range(len(split)))))

    def _stream(self, predictor: Runner | Tiler, split: Split, images: Iterable[int]) -> Iterator[Instances]:
        return predictor.stream(map(split.image, images), SCORING_THRESHOLD, scoring_limit(split, self.card.tile))

    def _score(self, split: Split, found: list[Instances]) -> Metrics:
        labels = split.labels(GEOMETRIES if self._segments else [BOXES])
        return score_detections(labels, found, split.class_map, split.sizes)

    def picture(self, request: BatchRequest) -> Pixels:
        samples = (self.sampler.sample(request, draw) for draw in request.draws[:_PICTURED_IMAGES])
        return contact_sheet([sample.objects[0].draw(sample.frames[0]) for sample in samples])

    def validation_pictures(self, model: nn.Module, metrics: Metrics) -> dict[str, Pixels]:
        """With tiles, each image is shown by its fullest."""
        val, preparation = self.scored, self.model.preparation
        shown = range(min(len(val), _PICTURED_VALIDATION_IMAGES))
        found = self._found or list(self._stream(self._predictor(model), val, shown))
        sheets: dict[str, list[Pixels]] = {"val-labels": [], "val-predictions": []}
        for index, objects in zip(shown, found, strict=True):
            assert objects.scores is not None
            sure = objects[objects.scores >= metrics["operating_point"]["score"]].replace(class_map=val.class_map)
            labels, (height, width) = (
                val.objects(index, GEOMETRIES if self._segments else [BOXES]),
                val.sizes[index].tolist(),
            )
            grid = TileGrid(height, width, self.card.tile or max(SMALLEST_TILE, height, width))
            left, top, right, bottom = grid.fullest(labels.boxes)[0].tolist()
            pixels = preparation.prepare(val.image(index)[top:bottom, left:right])
            size = preparation.fitted_size(bottom - top, right - left)
            fitted = Warp.crop((left, top, right, bottom), (height, width), size)
            for sheet, drawn in zip(sheets.values(), (labels, sure), strict=True):
                sheet.append(drawn.warp(fitted).draw(pixels))
        return {name: contact_sheet(pictures) for name, pictures in sheets.items()}

    def evidence(self, requests: Sequence[BatchRequest]) -> tuple[dict[str, Tensor], list[str]]:
        tensors: dict[str, Tensor] = {}
        for number, request in enumerate(requests):
            loaded = self.sampler[request]
            if isinstance(loaded, FovealError):
                raise loaded
            targets = Targets.pad(loaded.objects)
            columns = {"pixels": loaded.pixels, "boxes": targets.boxes, "classes": targets.classes}
            tensors |= {f"{number}/{name}": column for name, column in (columns | {"present": targets.present}).items()}
        return tensors, [str(self.train.path(draw.image)) for request in requests for draw in request.draws]

    def _predictor(self, model: nn.Module) -> Runner | Tiler:
        assert isinstance(model, Detector)
        return tiled(Predictor(model, self._device), self.card.tile)

    def load(self, requests: Iterator[BatchRequest]) -> Generator[Batch, None, None]:
        return load_batches(self.sampler, requests, self.workers, pinned=self._device.type == "cuda")

    def new_cache(self) -> TensorCache:
        """With this rank's share of the machine's room."""
        return TensorCache(self.scratch, MEMORY_BYTES // self.ranks.local_count, DISK_BYTES // self.ranks.local_count)

    def _feature_batches(
        self, requests: Iterator[BatchRequest], views: int | None
    ) -> Generator[ImageBatch, None, None]:
        cache = self.new_cache() if views else None
        view_count = (views or 0) * len(self.train) // self.ranks.count
        frozen = self._frozen = FrozenBackbone(self.model, self.dtype, cache, view_count)
        asked: deque[tuple[SampleKey, ...]] = deque()

        def misses() -> Iterator[BatchRequest]:
            for request in requests:
                asked.append(request.draws)
                yield frozen.missing(request)

        with closing(frozen), closing(self.load(misses())) as loader:
            resumed = time.monotonic()
            for loaded in loader:
                frozen.count_loading(time.monotonic() - resumed, loaded)
                yield ImageBatch(*frozen.features(asked.popleft(), loaded), loaded.request.size)
                resumed = time.monotonic()
