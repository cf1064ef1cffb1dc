"""What a detector provides for one geometry beyond boxes."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from foveal.core.instances import Instances
from foveal.geometry import Geometry
from foveal.models.heads.decoders import ColumnDecoder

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

    def revise(self, values: Tensor, boxes: Tensor, classes: Tensor) -> tuple[Tensor, Tensor] | None:
        """From what `predict` gave, better (B, N, 4) boxes and the (B, N) objects to keep. Exports trace this too."""
        return None

    def applied(self, outputs: Any, image: int, objects: Instances, sources: Tensor, device: torch.device) -> Instances:
        """The objects of one image, from those (N,) candidates, with this geometry's column."""
        boxes, classes = torch.from_numpy(objects.boxes)[None], torch.from_numpy(objects.classes)[None]
        blocks = zip(*(part.to(device).split(_OBJECTS_AT_ONCE, dim=1) for part in (sources[None], boxes)), strict=True)
        values = torch.cat(
            [self.predict(outputs, slice(image, image + 1), *own).float().cpu() for own in blocks], dim=1
        )
        column = self.decoder.column(values[0].numpy(force=True), objects.boxes, outputs.size)
        objects = objects.replace(**{self.geometry.field: column})
        if revised := self.revise(values, boxes, classes):
            better, kept = (part[0].numpy(force=True) for part in revised)
            return objects.replace(boxes=better)[kept]
        return objects
