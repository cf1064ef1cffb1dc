"""Images in, objects out. Training, `eval` and `predict` all come through here, so their results agree."""

from collections.abc import Iterable, Iterator
from itertools import groupby, islice
from typing import TypeVar

import numpy as np
import torch

from foveal.core.arrays import Pixels
from foveal.core.boxes import box_areas
from foveal.core.errors import FovealError
from foveal.core.instances import Instances
from foveal.core.masks import mask_array
from foveal.core.preparation import Preparation
from foveal.models.detector import Detector
from foveal.models.folding import folded

T = TypeVar("T")
SCORING_THRESHOLD = 0.001
"""The least score of the predictions that AP is computed from."""
_CPU_BATCH_PIXELS = 1 << 19
_GPU_BATCH_PIXELS = 1 << 23


def batched(items: Iterable[T], size: int) -> Iterator[list[T]]:
    iterator = iter(items)
    while batch := list(islice(iterator, size)):
        yield batch


def _restored(objects: Instances, preparation: Preparation, height: int, width: int) -> Instances:
    """In the original image's pixels. Each mask is run-length coded before the next is enlarged."""
    boxes = preparation.restore_boxes(objects.boxes, height, width)
    objects = objects.replace(boxes=boxes)[box_areas(boxes) > 0]
    if objects.masks is None:
        return objects
    scale = preparation.restoring_scale(height, width)
    return objects.replace(masks=mask_array(mask.scaled(scale).to_rle(height, width) for mask in objects.masks))


class Predictor:
    """Runs a copy of a detector, in fp32, with its norms folded."""

    def __init__(self, detector: Detector, device: torch.device) -> None:
        self.device = device
        detector = detector.to(device)
        self.detector: Detector = folded(detector, detector.example_input()).to(memory_format=torch.channels_last)
        height, width = detector.preparation.size
        self.batch = max(
            1, min(32, (_CPU_BATCH_PIXELS if device.type == "cpu" else _GPU_BATCH_PIXELS) // (height * width))
        )

    def stream(self, images: Iterable[Pixels], min_score: float) -> Iterator[Instances]:
        """The objects of each RGB image in turn, in its own pixels. Only one full-size image is held at a time."""
        preparation = self.detector.preparation
        prepared = ((preparation.prepare(image), image.shape[:2]) for image in images)
        for batch in batched(prepared, self.batch):
            for _, alike in groupby(batch, key=lambda item: item[0].shape):
                inputs, sizes = zip(*alike, strict=True)
                for objects, size in zip(self._run(np.stack(inputs), min_score), sizes, strict=True):
                    yield _restored(objects, preparation, *size)

    @torch.inference_mode()
    def _run(self, pixels: Pixels, min_score: float) -> list[Instances]:
        images = self.detector.normalise(torch.from_numpy(pixels).to(self.device))
        detector = self.detector
        try:
            if detector.tracker is None:
                return detector.decode(detector(images), min_score)
            features = detector.backbone(images)
            outputs = detector.outputs(features, (images.shape[2], images.shape[3]))
            return [
                objects.replace(embeddings=detector.tracker.features(embeddings).numpy(force=True))
                for objects, embeddings in detector.describe(images, features, outputs, min_score)
            ]
        except torch.OutOfMemoryError as error:
            raise FovealError(f"{self.device} ran out of memory", "Free it, or pass --device cpu.") from error
