"""What an image looks like, as a vector. It does not come from the user's model, which may be an export."""

import numpy as np
import torch
import torch.nn.functional as F

from foveal.core.preprocessing import resize
from foveal.geometry.arrays import Floats, Pixels
from foveal.models.backbones import build_backbone

_BACKBONE, _SIDE = "resnet18.a1_in1k", 192


class Embedder:
    def __init__(self, device: torch.device) -> None:
        self._backbone = build_backbone(_BACKBONE, pretrained=True, remedy="Check the network.").to(device).eval()
        self._preparation, self._device = self._backbone.preparation(), device
        self.width = sum(self._backbone.channels)

    @torch.inference_mode()
    def __call__(self, image: Pixels) -> Floats:
        """(D,) the mean of each of the backbone's maps, as a unit vector, one after the other."""
        pixels = (resize(image, _SIDE, _SIDE) - np.array(self._preparation.mean)) / self._preparation.std
        maps = self._backbone(torch.from_numpy(pixels.astype(np.float32)).permute(2, 0, 1)[None].to(self._device))
        return torch.cat([F.normalize(level.mean(dim=(2, 3)))[0] for level in maps]).numpy(force=True)
