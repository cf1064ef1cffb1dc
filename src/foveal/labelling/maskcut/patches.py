"""What a self-supervised vision transformer makes of each patch of an image."""

import math
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from timm.models import VisionTransformer

from foveal.core.errors import InputError
from foveal.core.instances import Instances
from foveal.core.preprocessing import resize
from foveal.geometry import MASKS
from foveal.geometry.arrays import Floats, Pixels
from foveal.models.backbones import Transformer, build_backbone

_PATCHES = 576
_MOST_ELONGATION = 4.0


class Patches(NamedTuple):
    """On a grid of about the image's shape."""

    tokens: Floats
    """(H, W, C) unit vectors from the last layer."""
    attention: Floats
    """(H, W) the logits of the class token's attention in that layer, averaged over its heads."""


def coverage(objects: Instances, grid: tuple[int, ...]) -> Floats:
    """(N, H, W) the share of each patch that each mask covers. Masks are run lengths."""
    bitmaps = (mask.to_bitmap().astype(np.float32) for mask in objects.column(MASKS))
    shares = [cv2.resize(bitmap, grid[::-1], interpolation=cv2.INTER_AREA) for bitmap in bitmaps]
    return np.array(shares, np.float32).reshape(len(objects), *grid)


class PatchReader:
    def __init__(self, backbone: Transformer, device: torch.device) -> None:
        backbone.taps = backbone.taps[-1:]
        self._backbone, self._device = backbone.eval().to(device), device
        preparation = backbone.preparation()
        self._mean, self._std = torch.tensor([preparation.mean, preparation.std], device=device)

    @classmethod
    def load(cls, name: str, device: torch.device) -> "PatchReader":
        backbone = build_backbone(name, pretrained=True, remedy="Check the network: discovery needs these weights.")
        network: Any = backbone.network
        if not isinstance(network, VisionTransformer) or not network.has_class_token:
            remedy = "Name one, such as dinov2-small or vit_small_patch8_224.dino."
            raise InputError(f"{name} is not a plain vision transformer with a class token", remedy)
        assert isinstance(backbone, Transformer)
        return cls(backbone, device)

    @torch.inference_mode()
    def __call__(self, image: Pixels) -> Patches:
        aspect = min(max(image.shape[1] / image.shape[0], 1 / _MOST_ELONGATION), _MOST_ELONGATION)
        rows, columns = round(math.sqrt(_PATCHES / aspect)), round(math.sqrt(_PATCHES * aspect))
        (stride, *_) = self._backbone.strides
        pixels = torch.from_numpy(resize(image, stride * rows, stride * columns)).to(self._device)
        network: Any = self._backbone.network
        last, projected = network.blocks[-1].attn, []
        with last.qkv.register_forward_hook(lambda _, __, output: projected.append(output[0])):
            (features,) = self._backbone(((pixels - self._mean) / self._std).permute(2, 0, 1)[None])
        queries, keys, _ = projected[0].unflatten(1, (3, last.num_heads, -1)).unbind(1)
        attention = last.scale * (queries[0] * keys[-rows * columns :]).sum(dim=2).mean(dim=1)
        tokens = F.normalize(features[0].permute(1, 2, 0), dim=2)
        return Patches(tokens.numpy(force=True), attention.view(rows, columns).numpy(force=True))
