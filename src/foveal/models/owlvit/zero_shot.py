"""OWL-ViT as it was published: a box for each patch, scored against any words."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from msgspec.structs import replace

from foveal.geometry.arrays import Floats, Pixels
from foveal.geometry.boxes import clip_boxes
from foveal.models.owlvit import network
from foveal.models.owlvit.encoders import CANVAS, PATCH, ImageEncoder
from foveal.models.owlvit.published import Checkpoint

_MOST_ENLARGEMENT, _LEAST_SIDE = 1.5, 512


class Patches(NamedTuple):
    boxes: Floats
    """(P, 4) in the image's pixels."""
    scores: Floats
    """(P, K) from 0 to 1."""
    embeddings: Floats
    """(P, D) unit vectors."""


class ZeroShot:
    def __init__(self, phrases: Sequence[str], device: torch.device) -> None:
        checkpoint, sizes = Checkpoint("Check the network."), network.DIMENSIONS
        with torch.device("meta"):
            self._image, self._box_head = ImageEncoder(sizes), network.BoxHead(sizes.image_width)
            self._class_head = network.ClassHead(sizes.image_width, sizes.text_width)
        parts = {"image": self._image, "box_head": self._box_head, "class_head": self._class_head}
        checkpoint.fill({name: part.to_empty(device=device) for name, part in parts.items()})
        self._queries, self._device = checkpoint.queries(phrases, sizes).to(device), device

    @torch.inference_mode()
    def patches(self, image: Pixels) -> Patches:
        """Of an RGB image. It is padded only to whole patches, so a narrow one costs less."""
        height, width = image.shape[:2]
        side = int(np.clip(round(_MOST_ENLARGEMENT * max(height, width) / PATCH) * PATCH, _LEAST_SIDE, CANVAS))
        preparation = replace(network.PREPARATION, size=(side, side))
        rows, columns = (-(-fitted // PATCH) * PATCH for fitted in preparation.fitted_size(height, width))
        pixels = (preparation.prepare(image)[:rows, :columns] - np.array(preparation.mean)) / preparation.std
        inputs = torch.from_numpy(pixels.astype(np.float32)).permute(2, 0, 1)[None].to(self._device)

        tokens = self._image(inputs).flatten(1, 2)
        boxes = self._box_head(tokens, network.box_priors((rows, columns), self._device))
        outputs = boxes, self._class_head(tokens, self._queries).sigmoid(), self._class_head.embed(tokens)
        boxes, scores, embeddings = (output[0].numpy(force=True) for output in outputs)
        boxes = clip_boxes(preparation.restoring(height, width).hulls(boxes), (0, 0, width, height))
        return Patches(boxes, scores, embeddings)
