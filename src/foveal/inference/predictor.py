"""Runs a detector in PyTorch. Training, `eval` and `predict` all come through here, so their results agree."""

import copy

import torch

from foveal.core.errors import FovealError
from foveal.core.instances import Instances
from foveal.geometry.arrays import Pixels
from foveal.inference.runner import Runner
from foveal.models.detector import Detector
from foveal.models.devices import placed, to_device, typed_memory_errors
from foveal.models.folding import folded
from foveal.models.packing import pack_layers


class Predictor(Runner):
    """Runs a copy of a detector, in fp32, with its norms folded."""

    def __init__(self, detector: Detector, device: torch.device) -> None:
        super().__init__(detector.preparation, detector.max_objects, on_cpu=device.type == "cpu")
        self.device = device
        self.detector: Detector = placed(folded(detector, detector.example_input()), device)
        if device.type == "cpu":
            pack_layers(self.detector)
        self.tracker = self.detector.tracker

    def run(self, pixels: Pixels, min_score: float, limit: int | None = None) -> list[Instances]:
        try:
            with torch.inference_mode(), typed_memory_errors():
                return self._run(pixels, min_score, limit)
        except torch.OutOfMemoryError as error:
            raise FovealError(f"{self.device} ran out of memory", "Free it, or pass --device cpu.") from error

    def _run(self, pixels: Pixels, min_score: float, limit: int | None) -> list[Instances]:
        images = self.detector.normalise(to_device(pixels, self.device))
        detector = copy.copy(self.detector)  # Other threads may be running it with another limit.
        detector.limit = limit
        if detector.tracker is None:
            return detector.decode(detector(images), min_score)
        features = detector.backbone(images)
        outputs = detector.outputs(features, (images.shape[2], images.shape[3]))
        return [
            objects.replace(embeddings=detector.tracker.features(embeddings).numpy(force=True))
            for objects, embeddings in detector.embed(images, features, outputs, min_score)
        ]
