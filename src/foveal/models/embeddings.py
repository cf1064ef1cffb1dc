"""Appearance embeddings, for a detector that has no vector of its own for each object."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.ops import roi_align

from foveal.core.instances import Instances
from foveal.models.devices import to_device

_MARGIN = 0.15
"""The share of a box, at each edge, that is left out as likely background."""
_COLOUR_CELLS = 3


def pooled_embeddings(images: Tensor, maps: Sequence[Tensor], found: Sequence[Instances]) -> list[Tensor]:
    """For each of (B, 3, H, W) images, (N, D): a grid of the colours in each box, and each map's mean there."""
    boxes = [to_device(objects.boxes, images.device) for objects in found]
    inner = [box.lerp(box.roll(2, dims=1), _MARGIN) for box in boxes]
    parts = [roi_align(images.float(), inner, _COLOUR_CELLS, sampling_ratio=3, aligned=True).flatten(1)]
    for level in maps:
        scale = level.shape[3] / images.shape[3]
        mean = roi_align(level.float(), inner, 1, scale, sampling_ratio=3, aligned=True).flatten(1)
        # Each map weighs about as much as the colours, however many channels it has.
        parts.append(F.layer_norm(mean, mean.shape[1:]) * (parts[0].shape[1] / mean.shape[1]) ** 0.5)
    return list(torch.cat(parts, dim=1).split([len(box) for box in boxes]))
