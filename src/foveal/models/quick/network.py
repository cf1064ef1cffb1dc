"""A head light enough to train on a CPU in a minute, once the backbone's outputs are cached."""

import math
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from foveal.core.card import Architecture
from foveal.core.settings import Count, Settings, Share
from foveal.models.backbones import PYRAMID_STRIDES, Backbone
from foveal.models.blocks import RARE_CLASS_BIAS, Adapter, ConvNorm
from foveal.models.dense.assignment import assign
from foveal.models.dense.detector import MAX_LOG_CELLS, predictor, start_small
from foveal.models.dense.grid import Grid, boxes_from_distances, by_level, grid_of, predict_levels
from foveal.models.dense.soft_labels import class_weights_for, soft_label_assigner, soft_label_losses
from foveal.models.detector import Detector, Loss, Targets
from foveal.models.family import Family, Rules, read_options
from foveal.models.quick.masks import BoxMasks, TrainedMasks

_STARTING_REACH = (1.5, 3.0, 3.0)
"""Cells from a point to its box's edges, by level, before training. It decides which level an object first goes to."""
_OVERHANG, _LEAST_SIDE = 0.5, 8.1
"""With `fine`: the cells by which a point may lie outside its box, and the pixels within which there is always one."""
BACKBONES = {"resnet18": "resnet18.a1_in1k", "resnet50": "resnet50.a1_in1k", "dinov2-small": "dinov2-small"}


class QuickOptions(Settings, frozen=True):
    width: Count = 64
    dropout: Share = 0.1
    """The share of the backbone's channels that are hidden from each training sample."""
    fine: bool = False
    """For small objects: read the backbone's map at stride 4 instead of 32, and find boxes that hold no point."""
    max_iou: Share = 0.6
    """NMS drops a box that overlaps a better one by more."""


class QuickOutputs(NamedTuple):
    logits: Tensor
    """(B, P, K)."""
    boxes: Tensor
    """(B, P, 4)."""
    grid: Grid
    size: tuple[int, int]
    fine: Tensor
    """(B, C, H, W) the finest map, which masks are read from."""
    masks: TrainedMasks | None
    regions: Tensor | None = None


class Quick(Detector):
    mask_head: BoxMasks | None
    takes_drop_loss = True

    def __init__(self, class_count: int, backbone: Backbone, options: QuickOptions, masks: bool = False) -> None:
        super().__init__(class_count, backbone.preparation())
        width, self.max_iou = options.width, options.max_iou
        self.loss_weights = {"class": 1.0, "box": 1.0}
        self.backbone, self.overhang = backbone, _OVERHANG if options.fine else 0.0
        self.region_channels = backbone.channels
        self.dropout = nn.Dropout2d(options.dropout)
        self.adapter = Adapter(backbone.channels, backbone.strides, [width] * 3, PYRAMID_STRIDES)
        self.towers = nn.ModuleList(
            nn.Sequential(ConvNorm(width, width, 3), ConvNorm(width, width, 3)) for _ in PYRAMID_STRIDES
        )
        self.class_layers = nn.ModuleList(predictor(width, class_count, RARE_CLASS_BIAS) for _ in PYRAMID_STRIDES)
        self.box_layers = nn.ModuleList(predictor(width, 4, math.log(cells)) for cells in _STARTING_REACH)
        start_small(self.class_layers, self.box_layers)
        self.emphasis = nn.Buffer(torch.ones(class_count))
        """The class weights, under the name that model files have for them."""
        if masks:
            self.mask_head = BoxMasks(width, PYRAMID_STRIDES[0])
            self.loss_weights = {**self.loss_weights, "mask": 1.0}

    def outputs(self, features: list[Tensor], size: tuple[int, int], targets: Targets | None = None) -> QuickOutputs:
        features = [self.dropout(feature) for feature in features]
        fine, middle, coarse = self.adapter(features)
        merged = middle + F.interpolate(coarse, scale_factor=2)
        fine, middle = fine + F.interpolate(merged, scale_factor=2), merged + F.avg_pool2d(fine, 2)
        coarse = coarse + F.avg_pool2d(merged, 2)
        maps = by_level(self.towers, (fine, middle, coarse))
        grid = grid_of(maps, PYRAMID_STRIDES)
        logits, reach = predict_levels(self.class_layers, maps), predict_levels(self.box_layers, maps)
        distances = (reach.clamp(max=MAX_LOG_CELLS).exp() - self.overhang) * grid.strides[:, None]
        masks = None
        if self.mask_head is not None and targets is not None and targets.masks is not None:
            masks = self.mask_head.trained_on(fine, targets.masks)
        boxes = boxes_from_distances(grid.points, distances)
        return QuickOutputs(logits, boxes, grid, size, fine, masks, self.region_features(features))

    def losses(self, outputs: QuickOutputs, targets: Targets) -> dict[str, Loss]:
        assigner = partial(soft_label_assigner, least_side=self.overhang and _LEAST_SIDE)
        assignment = assign(assigner, outputs.logits, outputs.boxes, outputs.grid, targets)
        losses = soft_label_losses(outputs.logits, outputs.boxes, outputs.grid, assignment, targets, self.emphasis)
        losses |= self.region_losses(outputs, targets)
        return losses if outputs.masks is None else losses | {"mask": outputs.masks.loss()}

    def candidates(self, outputs: QuickOutputs) -> tuple[Tensor, Tensor]:
        return outputs.boxes, outputs.logits.sigmoid()

    def mask_logits(self, outputs: QuickOutputs, images: slice, sources: Tensor, boxes: Tensor) -> Tensor:
        assert self.mask_head is not None
        return self.mask_head.of_images(outputs.fine[images], boxes)

    def class_tensors(self) -> Iterator[Tensor]:
        return iter([*self.class_layers.parameters(), self.emphasis])

    def set_class_counts(self, counts: Tensor) -> None:
        self.emphasis.copy_(class_weights_for(counts))


def _build(architecture: Architecture, class_count: int, backbone: Backbone | None) -> Quick:
    assert backbone is not None
    return Quick(class_count, backbone, read_options(architecture, QuickOptions), architecture.masks)


QUICK = Family(
    "quick",
    tuple(BACKBONES),
    Rules("quick", "motip-quick", input_sizes=(320, 416, 512, 640), fine_models=("quick-resnet18", "quick-resnet50")),
    _build,
    QuickOptions,
    tasks=("detect", "segment", "pose", "obb"),
)
