"""Masks for boxes, from SAM 2.1 (Ravi et al., "SAM 2: Segment Anything in Images and Videos", 2024)."""

from pathlib import Path

import numpy as np
import torch
from huggingface_hub import hf_hub_download

from foveal.core.card import Origin
from foveal.core.preprocessing import IMAGENET_MEAN, IMAGENET_STD, resize
from foveal.geometry.arrays import Floats, Pixels
from foveal.models.download import downloading
from foveal.models.hub.networks import quiet_transformers

ORIGIN = Origin("facebook/sam2.1-hiera-tiny", "apache-2.0", "SA-1B and SA-V")
_MEGABYTES = 156
_BOXES_AT_ONCE = 4
"""The decoder copies the image's features for each box."""


class Sam:
    def __init__(self, device: torch.device) -> None:
        with quiet_transformers("masks from boxes") as transformers:
            network = transformers.Sam2Model.from_pretrained(_download(), dtype=torch.float32)
        self._network, self._device = network.to(device).eval(), device
        self.side: int = network.config.prompt_encoder_config.image_size
        """Of its square input, to which an image is stretched."""

    @torch.inference_mode()
    def mask_logits(self, image: Pixels, boxes: Floats) -> Floats:
        """(N, h, w) logits that tile an RGB image, for (N, 4) boxes in its pixels."""
        height, width = image.shape[:2]
        pixels = (resize(image, self.side, self.side) - np.array(IMAGENET_MEAN)) / IMAGENET_STD
        features = self._network.get_image_embeddings(self._tensor(pixels).permute(0, 3, 1, 2))
        prompts = self._tensor(boxes * self.side / np.array([width, height] * 2))
        masks = [
            self._network(image_embeddings=features, input_boxes=few, multimask_output=False).pred_masks[0, :, 0]
            for few in prompts.split(_BOXES_AT_ONCE, dim=1)
        ]
        return torch.cat(masks).numpy(force=True)

    def _tensor(self, values: Floats) -> torch.Tensor:
        """As a batch of one."""
        return torch.from_numpy(values.astype(np.float32))[None].to(self._device)


def _download() -> Path:
    with downloading(ORIGIN.source, "Check the network.", ("model.safetensors", _MEGABYTES)):
        hf_hub_download(ORIGIN.source, "model.safetensors")
        return Path(hf_hub_download(ORIGIN.source, "config.json")).parent
