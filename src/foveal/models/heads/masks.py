"""The head of a segmenter, and its targets."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from foveal.core.instances import Instances
from foveal.geometry import MASKS
from foveal.geometry.arrays import Ints, Pixels
from foveal.geometry.masks import Patch
from foveal.geometry.soft_masks import MaskSpan
from foveal.models.devices import to_device
from foveal.models.heads.decoders import MaskDecoder
from foveal.models.heads.head import Head


class MaskHead(Head):
    """What a detector declares with its `mask_head`, `mask_logits` and `mask_span`."""

    geometry = MASKS
    costly = True

    def __init__(self, layers: nn.Module, logits: Callable[..., Tensor], span: MaskSpan) -> None:
        self._layers, self._logits, self.decoder = layers, logits, MaskDecoder(span)

    @property
    def layers(self) -> nn.Module:
        return self._layers

    def predict(self, outputs: Any, images: slice, sources: Tensor, boxes: Tensor) -> Tensor:
        return self._logits(outputs, images, sources, boxes)

    @staticmethod
    def targets(images: Sequence[Instances], size: tuple[int, int], device: torch.device) -> "MaskTargets":
        found = [
            (patch, image, slot)
            for image, objects in enumerate(images)
            for slot, mask in enumerate(() if objects.masks is None else objects.masks)
            if mask is not None and (patch := mask.to_patch(*size)).bitmap.any()
        ]
        places = np.array([place for _, *place in found], np.int64).reshape(-1, 2)
        return MaskTargets([patch for patch, _, _ in found], places[:, 0], places[:, 1], size, device)


@dataclass(frozen=True)
class MaskTargets:
    """The N objects of a batch that have a mask, image after image. They stay on the host until a loss needs them."""

    patches: Sequence[Patch]
    images: Ints
    """(N,) each one's image in the batch."""
    slots: Ints
    """(N,) each one's place among its image's objects."""
    size: tuple[int, int]
    device: torch.device

    def __len__(self) -> int:
        return len(self.patches)

    def at_most(self, count: int) -> "MaskTargets":
        """No more than that many of each image, drawn by torch's generator."""
        order = np.lexsort((torch.rand(len(self)).numpy(), self.images))
        kept = np.sort(order[np.arange(len(self)) - np.searchsorted(self.images, self.images) < count])
        patches = [self.patches[index] for index in kept]
        return MaskTargets(patches, self.images[kept], self.slots[kept], self.size, self.device)

    def rows(self, shape: Sequence[int]) -> Ints:
        """(B, M) each object's index here, or N for one with no mask."""
        rows = np.full(shape, len(self))
        rows[self.images, self.slots] = np.arange(len(self))
        return rows

    def on_grid(self, stride: int) -> Tensor:
        """(N + 1, H / stride, W / stride) how much of each cell a mask covers, in 0 to 255. The last is blank."""
        grid = np.zeros((len(self) + 1, self.size[0] // stride, self.size[1] // stride), np.uint8)
        for cells, patch in zip(grid, self.patches, strict=False):
            above, below, before, after = (end % stride for side in patch.region for end in (side.start, -side.stop))
            aligned = cv2.copyMakeBorder(patch.bitmap.view(np.uint8), above, below, before, after, cv2.BORDER_CONSTANT)
            height, width = aligned.shape[0] // stride, aligned.shape[1] // stride
            cells[patch.top // stride :, patch.left // stride :][:height, :width] = _coverage(aligned, height, width)
        return self.to_device(grid)

    def stretched(self, side: int) -> tuple[Tensor, Tensor]:
        """(N, side, side) the same for cells that tile each mask's own rectangle, and those (N, 4) rectangles."""
        cells = np.array([_coverage(patch.bitmap, side, side) for patch in self.patches], np.uint8)
        rectangles = np.array([patch.box() for patch in self.patches], np.float32)
        return self.to_device(cells.reshape(-1, side, side)), self.to_device(rectangles.reshape(-1, 4))

    def centroids(self) -> Tensor:
        """(N, 2) x and y."""
        centroids = np.zeros((len(self), 2), np.float32)
        for centroid, patch in zip(centroids, self.patches, strict=True):
            moments = cv2.moments(patch.bitmap.astype(np.uint8))
            centroid[:] = np.array([moments["m10"], moments["m01"]]) / moments["m00"] + patch.box()[:2] + 0.5
        return self.to_device(centroids)

    def to_device(self, array: NDArray[np.generic]) -> Tensor:
        return to_device(array, self.device)


def _coverage(bitmap: NDArray[Any], height: int, width: int) -> Pixels:
    levels = bitmap.view(np.uint8) * np.uint8(255)
    return np.asarray(cv2.resize(levels, (width, height), interpolation=cv2.INTER_AREA), np.uint8)


def dice_loss(chances: Tensor, truth: Tensor) -> Tensor:
    """(...) from (..., H, W) masks, in the squared form of Milletari et al., "V-Net" (2016)."""
    cells = (-2, -1)
    return 1 - 2 * (chances * truth).sum(cells) / (chances.square().sum(cells) + truth.square().sum(cells) + 1e-5)
