"""What a detector provides for one geometry beyond boxes."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from foveal.core.classes import ClassMap
from foveal.core.instances import Instances
from foveal.geometry import Geometry
from foveal.models.heads.decoders import ColumnDecoder, Revision, kept_rows
from foveal.models.postprocess import Selected

_OBJECTS_AT_ONCE = 300


class Head(ABC):
    """Its loss terms are among those of `Detector.losses`, since they follow the detector's own assignment."""

    geometry: Geometry
    decoder = ColumnDecoder()
    costly = False
    """Whether an object costs far more than its box, so that scoring keeps fewer of low confidence."""
    max_iou = 0.0
    """The least threshold that NMS of the upright boxes may have, where `revise` tells objects apart better."""

    @property
    @abstractmethod
    def layers(self) -> nn.Module:
        """The part of the detector that serves this geometry alone."""

    @abstractmethod
    def targets(self, images: Sequence[Instances], size: tuple[int, int], device: torch.device) -> Any:
        """What the loss needs of the objects in inputs of that height and width."""

    @abstractmethod
    def predict(self, outputs: Any, images: slice, sources: Tensor, boxes: Tensor) -> Tensor:
        """(B, N, ...) for the (B, N) candidates with (B, N, 4) boxes selected in some images. Exports trace this."""

    def continue_from(self, trained: "Head", trained_classes: ClassMap, classes: ClassMap) -> None:
        """Takes over what a head of the same kind has learnt."""
        self.layers.load_state_dict(trained.layers.state_dict())

    def revise(self, values: Tensor, classes: Tensor, scores: Tensor) -> Revision[Tensor] | None:
        """From what `predict` gave for objects of (B, N) classes and scores. Exports trace this too."""
        return None

    def applied(
        self, outputs: Any, image: int, selected: Selected, objects: Instances, min_score: float, device: torch.device
    ) -> Instances:
        """The objects that were selected in one image, with this geometry's column. Only a last head may revise."""
        images = slice(image, image + 1)
        blocks = (part[None].to(device).split(_OBJECTS_AT_ONCE, dim=1) for part in (selected.sources, selected.boxes))
        values = torch.cat([self.predict(outputs, images, *own).float().cpu() for own in zip(*blocks, strict=True)], 1)
        entries = values[0].numpy(force=True)
        if revised := self.revise(values, torch.tensor(objects.classes[None]), torch.tensor(objects.confidence[None])):
            entries, boxes, scores = (part[0].numpy(force=True) for part in revised)
            rows = kept_rows(scores, min_score)
            objects, entries = objects.replace(boxes=boxes, scores=scores)[rows], entries[rows]
        return objects.replace(**{self.geometry.field: self.decoder.column(entries, objects.boxes, outputs.size)})
