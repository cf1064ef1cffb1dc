"""Training a detector or segmenter on still images."""

import time
from collections import deque
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

import msgspec
import torch
from torch import Tensor, nn

from foveal.core.arrays import Pixels
from foveal.core.card import ModelCard
from foveal.core.drawing import contact_sheet
from foveal.core.errors import FovealError
from foveal.core.instances import Instances
from foveal.core.tiles import SMALLEST_TILE, TileGrid
from foveal.data.augment.geometry import shift, zoom
from foveal.data.augment.warping import Placement
from foveal.data.dataset import Split
from foveal.data.delivery import delivered, painted_within
from foveal.data.loader import Loaded, Sampler, load_batches
from foveal.data.sampling import BatchRequest, Draw
from foveal.data.stills import Stills
from foveal.engine.ranks import Ranks
from foveal.engine.recipe import Stage
from foveal.engine.task import Evaluation, OneOffWork
from foveal.inference.predictor import Predictor
from foveal.inference.runner import SCORING_THRESHOLD, Runner, batched
from foveal.inference.tiling import Tiler, tiled
from foveal.metrics.detection import Metrics, deciding_score, score_detections
from foveal.models.detector import Detector, Loss, Role, Targets
from foveal.models.storage import write_model
from foveal.tasks.cache import DISK_BYTES, MEMORY_BYTES, TensorCache
from foveal.tasks.frozen_backbone import FrozenBackbone

T = TypeVar("T")
_PICTURED_IMAGES = 16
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
class DetectionTask:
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
        self._device = next(self.model.parameters()).device
        self._segments = self.model.mask_head is not None
        self.sampler = Sampler(Stills(self.train, self._segments), self.model.preparation)
        self._trainable = [parameter for parameter in self.model.parameters() if parameter.requires_grad]
        self._stage: Stage | None = None
        self._frozen: FrozenBackbone | None = None
        self._found: list[Instances] = []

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
            for loaded in delivered(loader, self._device) if on_cuda else loader:
                yield ImageBatch(loaded.pixels, loaded.objects, loaded.request.size)

    def one_off_work(self) -> OneOffWork:
        return self._frozen.one_off_work() if self._frozen else OneOffWork()

    def losses(self, batch: ImageBatch) -> dict[str, Loss]:
        assert self._stage is not None
        targets = Targets.pad(batch.objects, self._device, batch.size if self._segments else None)
        targets = replace(targets, drop_loss=self._stage.drop_loss)
        with torch.autocast(self._device.type, self.dtype, enabled=self.dtype != torch.float32):
            if isinstance(batch.inputs, Tensor):
                outputs = self.model(self.model.normalise(batch.inputs.to(self._device, non_blocking=True)), targets)
            else:
                outputs = self.model.outputs(batch.inputs, batch.size, targets)
        return self.model.losses(outputs, targets)

    def evaluate(self, model: nn.Module) -> Evaluation:
        assert self.val is not None
        assert isinstance(model, Detector)
        metrics = self.score(self.predict(model, self.val, lambda objects: objects))
        return Evaluation(deciding_score(metrics), metrics)

    def predict(self, model: Detector, split: Split, keep: Callable[[Instances], T]) -> list[T]:
        """What is kept of each image's objects, on every rank."""
        predictor = self._predictor(model)
        # Ranks take whole batches, so that each image is predicted once, beside the same others as on one rank.
        batches = list(batched(range(len(split)), predictor.batch))[self.ranks.rank :: self.ranks.count]
        mine = [index for batch in batches for index in batch]
        shard = dict(zip(mine, map(keep, predictor.stream(map(split.image, mine), SCORING_THRESHOLD)), strict=True))
        found = {index: objects for part in self.ranks.gather(shard) for index, objects in part.items()}
        return [found[index] for index in range(len(split))]

    def score(self, found: list[Instances]) -> Metrics:
        """Of the validation images' objects."""
        val, self._found = self.val, found[:_PICTURED_VALIDATION_IMAGES]
        assert val is not None
        in_tiles = bool(self.card.tile)
        return self.ranks.from_leader(
            lambda: score_detections(val.labels(masks=self._segments), found, val.class_map, val.sizes, tiled=in_tiles)
        )

    def evaluation_seconds(self, model: nn.Module) -> float:
        started = time.monotonic()
        val, predictor = self._validation(model)
        ready, trial = time.monotonic(), range(min(len(val), predictor.batch))
        deque(predictor.stream(map(val.image, trial), SCORING_THRESHOLD), maxlen=0)
        return ready - started + (time.monotonic() - ready) * len(val) / len(trial) / self.ranks.count

    def write_model(self, path: Path, model: nn.Module, metrics: Metrics, card: ModelCard | None = None) -> None:
        card = card or self.card
        if metrics and self.val is not None:
            threshold, seen = metrics["operating_point"]["score"], self.val.fingerprint()
            card = msgspec.structs.replace(card, scores=metrics, threshold=threshold, validated_on=seen)
        write_model(path, model.state_dict(), card)

    def picture(self, request: BatchRequest) -> Pixels:
        samples = (self.sampler.sample(request, draw) for draw in request.draws[:_PICTURED_IMAGES])
        return contact_sheet([sample.objects[0].draw(sample.frames[0]) for sample in samples])

    def validation_pictures(self, model: nn.Module, metrics: Metrics) -> dict[str, Pixels]:
        """With tiles, each image is shown by its fullest."""
        assert self.val is not None
        val, preparation = self.val, self.model.preparation
        shown = range(min(len(val), _PICTURED_VALIDATION_IMAGES))
        found = self._found or list(self._validation(model)[1].stream(map(val.image, shown), SCORING_THRESHOLD))
        sheets: dict[str, list[Pixels]] = {"val-labels": [], "val-predictions": []}
        for index, objects in zip(shown, found, strict=True):
            assert objects.scores is not None
            sure = objects[objects.scores >= metrics["operating_point"]["score"]].replace(class_map=val.class_map)
            labels, (height, width) = val.objects(index, masks=self._segments), val.sizes[index].tolist()
            grid = TileGrid(height, width, self.card.tile or max(SMALLEST_TILE, height, width))
            left, top, right, bottom = grid.fullest(labels.boxes)[0].tolist()
            pixels = preparation.prepare(val.image(index)[top:bottom, left:right])
            fitted_height, fitted_width = preparation.fitted_size(bottom - top, right - left)
            matrix = zoom(fitted_width / (right - left), fitted_height / (bottom - top)) @ shift(-left, -top)
            fitted = Placement(index, matrix, (left, top, right, bottom))
            for sheet, drawn in zip(sheets.values(), (labels, sure), strict=True):
                sheet.append(fitted.move(drawn, (height, width), preparation.size).draw(pixels))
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

    def _validation(self, model: nn.Module) -> tuple[Split, Runner | Tiler]:
        assert self.val is not None
        assert isinstance(model, Detector)
        return self.val, self._predictor(model)

    def _predictor(self, model: Detector) -> Runner | Tiler:
        return tiled(Predictor(model, self._device), self.card.tile)

    def load(self, requests: Iterator[BatchRequest]) -> Generator[Loaded, None, None]:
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
        asked: deque[tuple[Draw, ...]] = deque()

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
