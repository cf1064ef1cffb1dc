"""What a detector provides for one geometry beyond boxes."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from foveal.core.instances import Instances
from foveal.geometry import Geometry
from foveal.models.heads.decoders import ColumnDecoder
from foveal.models.postprocess import Selected

_OBJECTS_AT_ONCE = 300


class Head(ABC):
    """Its loss terms are among those of `Detector.losses`, since they follow the detector's own assignment."""

    geometry: Geometry
    decoder = ColumnDecoder()
    costly = False
    """Whether an object costs far more than its box, so that scoring keeps fewer of low confidence."""

    def __init__(self, layers: nn.Module) -> None:
        self.layers = layers
        """The part of the detector that serves this geometry alone."""

    @abstractmethod
    def targets(self, images: Sequence[Instances], size: tuple[int, int], device: torch.device) -> Any:
        """What the loss needs of the objects in inputs of that height and width."""

    @abstractmethod
    def predict(self, outputs: Any, images: slice, sources: Tensor, boxes: Tensor) -> Tensor:
        """(B, N, ...) for the (B, N) candidates with (B, N, 4) boxes selected in some images. Exports trace this."""

    def column(self, outputs: Any, image: int, selected: Selected, device: torch.device) -> NDArray[Any]:
        """The geometry's column for the objects of one image."""
        blocks = (part[None].to(device).split(_OBJECTS_AT_ONCE, dim=1) for part in (selected.sources, selected.boxes))
        parts = [self.predict(outputs, slice(image, image + 1), *block)[0] for block in zip(*blocks, strict=True)]
        values = np.concatenate([part.float().numpy(force=True) for part in parts])
        return self.decoder.column(values, selected.boxes.numpy(force=True), outputs.size)
