"""RTMDet-Ins, from Lyu et al., "RTMDet" (2022): one tower for classes and boxes, and a dynamic mask head."""

from dataclasses import replace

from torch import Tensor

from foveal.core.card import Architecture
from foveal.geometry import MASKS
from foveal.models.backbones import PYRAMID_STRIDES, Backbone
from foveal.models.dense.assignment import assign
from foveal.models.dense.detector import start_small
from foveal.models.dense.grid import boxes_from_distances, grid_of, predict_levels
from foveal.models.dense.soft_labels import soft_label_assigner, soft_label_losses
from foveal.models.detector import Loss, Targets
from foveal.models.family import Family, Rules
from foveal.models.heads.masks import MaskTargets
from foveal.models.rtmdet.masks import DynamicMaskHead, DynamicMasks
from foveal.models.rtmdet.network import SIZES, Rtmdet, RtmdetOutputs, Size


class RtmdetIns(Rtmdet):
    max_iou = 0.6
    mask_span = "input"
    mask_head: DynamicMaskHead

    def __init__(self, class_count: int, size: Size, backbone: Backbone | None = None) -> None:
        super().__init__(class_count, size._replace(log_distances=False), backbone)
        del self.box_tower
        self.loss_weights = {**self.loss_weights, "mask": 1.0}
        self.mask_head = DynamicMaskHead(4 * size.width)
        start_small(self.mask_head.kernel_towers, self.mask_head.kernel_layers)

    def head(self, maps: list[Tensor], size: tuple[int, int]) -> RtmdetOutputs:
        grid, towered = grid_of(maps, PYRAMID_STRIDES, offset=0), self.class_tower(maps)
        distances = predict_levels(self.box_layers, towered).relu() * grid.strides[:, None]
        logits, boxes = predict_levels(self.class_layers, towered), boxes_from_distances(grid.points, distances)
        return RtmdetOutputs(logits, boxes, grid, size, self.mask_head(maps))

    def losses(self, outputs: RtmdetOutputs, targets: Targets) -> dict[str, Loss]:
        assert outputs.masks is not None
        masks: MaskTargets = targets.of_heads[MASKS]
        centres = (targets.boxes[..., :2] + targets.boxes[..., 2:]) / 2
        centres[masks.to_device(masks.images), masks.to_device(masks.slots)] = masks.centroids()
        centred = replace(targets, centres=centres)
        assignment = assign(soft_label_assigner, outputs.logits, outputs.boxes, outputs.grid, centred)
        losses = soft_label_losses(outputs.logits, outputs.boxes, outputs.grid, assignment, targets)
        return losses | {"mask": outputs.masks.loss(outputs.grid, assignment, targets)}

    def mask_logits(self, outputs: RtmdetOutputs, images: slice, sources: Tensor, boxes: Tensor) -> Tensor:
        assert outputs.masks is not None
        return DynamicMasks(*(part[images] for part in outputs.masks)).logits(outputs.grid, sources)


def _build(architecture: Architecture, class_count: int, backbone: Backbone | None) -> RtmdetIns:
    return RtmdetIns(class_count, SIZES[RTMDET_INS.size_of(architecture)], backbone)


RTMDET_INS = Family("rtmdet-ins", tuple(SIZES), Rules("rtmdet"), _build, tasks=("segment",))
