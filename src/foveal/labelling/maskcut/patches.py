"""What a self-supervised vision transformer makes of each patch of an image."""

import math
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from timm.models import VisionTransformer
from torch import Tensor

from foveal.core.errors import InputError
from foveal.core.preprocessing import resize
from foveal.geometry.arrays import Floats, Pixels
from foveal.models.backbones import Transformer, build_backbone

_PATCHES = 576
_LAYERS = 2
_MOST_ELONGATION = 4.0


class Patches(NamedTuple):
    """On a grid of about the image's shape."""

    tokens: Tensor
    """(L, H, W, C) unit vectors from the last L layers."""
    attention: Floats
    """(H, W) what the class token attends to in the last layer."""


class PatchReader:
    def __init__(self, backbone: Transformer, device: torch.device) -> None:
        backbone.taps = list(range(backbone.taps[-1] + 1))[-_LAYERS:]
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
            maps = self._backbone(((pixels - self._mean) / self._std).permute(2, 0, 1)[None])
        queries, keys, _ = projected[0].unflatten(1, (3, last.num_heads, -1)).unbind(1)
        attention = (last.scale * (queries[0] * keys[-rows * columns :]).sum(dim=2)).softmax(dim=0).mean(dim=1)
        tokens = F.normalize(torch.cat(maps).permute(0, 2, 3, 1), dim=3)
        return Patches(tokens, attention.view(rows, columns).numpy(force=True))
