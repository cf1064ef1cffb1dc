"""Runs a detector that trains along with its tracker: with gradient on a few frames of each clip, and not the rest."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from foveal.inference.runner import batched
from foveal.models.detector import Detector, Loss, Targets
from foveal.tracking.training.batches import (
    FRAMES,
    LEAST_SCORE,
    ClipBatch,
    DetectedClip,
    LoadedClip,
    identified,
    random_for,
)

_NO_GRADIENT_CHUNKS = 4
"""How many times more frames run at once without gradient than with it."""


def detect_jointly(
    detector: Detector, batch: ClipBatch, dtype: torch.dtype, drop_loss: float | None
) -> tuple[dict[str, Loss], list[DetectedClip]]:
    """The detector's losses, counted over the frames with gradient alone, and what it saw in all of them."""
    clips, settings = [clip for clip in batch.clips if isinstance(clip, LoadedClip)], batch.clip
    device = next(detector.parameters()).device
    with_gradient, without_gradient = [], []
    for number, clip in enumerate(clips):
        order = random_for(batch.seed, clip.key, FRAMES).permutation(len(clip.objects)).tolist()
        with_gradient += [(number, time) for time in order[: settings.gradient_frames]]
        without_gradient += [(number, time) for time in order[settings.gradient_frames :]]
    rows: dict[tuple[int, int], Tensor] = {}

    def forward(images: Tensor, targets: Targets | None) -> tuple[list[Tensor], Any]:
        with torch.autocast(device.type, dtype, enabled=dtype != torch.float32):
            features = detector.backbone(images)
            return features, detector.outputs(features, (images.shape[2], images.shape[3]), targets)

    def run(frames: Sequence[tuple[int, int]], learns: bool) -> dict[str, Loss]:
        pixels = torch.stack([clips[number].pixels[time] for number, time in frames])
        truth = [clips[number].objects[time] for number, time in frames]
        images = detector.normalise(pixels.to(device, non_blocking=True))
        targets = replace(Targets.pad(truth, device), drop_loss=drop_loss) if learns else None
        if learns and len(with_gradient) > settings.checkpoint:
            features, outputs = checkpoint(forward, images, targets, use_reentrant=False)
        else:
            features, outputs = forward(images, targets)
        embedded = detector.embed(images, features, outputs, LEAST_SCORE)
        for frame, (found, embeddings), labels in zip(frames, embedded, truth, strict=True):
            rows[frame] = identified(found, embeddings, labels, detector.class_count)
        return {} if targets is None else detector.losses(outputs, targets)

    # These go first, so that their memory is free again before any is kept for the backward pass.
    with torch.no_grad(), _evaluating(detector):
        for frames in batched(without_gradient, _NO_GRADIENT_CHUNKS * settings.checkpoint):
            run(frames, learns=False)
    terms: dict[str, list[Loss]] = defaultdict(list)
    for frames in batched(with_gradient, settings.checkpoint):
        for name, loss in run(frames, learns=True).items():
            terms[name].append(loss)
    detected = [
        DetectedClip.of_frames(clip.key, [rows[number, time] for time in range(len(clip.objects))])
        for number, clip in enumerate(clips)
    ]
    return {name: _summed(parts) for name, parts in terms.items()}, detected


def _summed(parts: list[Loss]) -> Loss:
    totals, counts = torch.stack([part.total for part in parts]), torch.stack([part.count for part in parts])
    return Loss(totals.sum(), counts.sum())


@contextmanager
def _evaluating(network: nn.Module) -> Iterator[None]:
    training = [module for module in network.modules() if module.training]
    network.eval()
    try:
        yield
    finally:
        for module in training:
            module.training = True
