"""The clips of one step: what a detector sees in them, and their identity loss."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from foveal.core.instances import Instances
from foveal.core.seeds import generator
from foveal.geometry.boxes import box_areas, box_intersections, box_ious
from foveal.inference.runner import batched
from foveal.loading.clips import Clip
from foveal.loading.sampling import SampleKey
from foveal.models.detector import Detector, Loss, Targets
from foveal.models.devices import to_device
from foveal.models.motip.decoder import IdentityDecoder
from foveal.models.motip.trajectories import FALSE, Observations, identity_loss, lay_out
from foveal.tracking.appearance import colour_histograms
from foveal.tracking.tracks import best_pairs

LEAST_SCORE = 0.01
"""Of the detections that may stand for an object."""
_LEAST_OVERLAP, _LEAST_FALSE_SCORE, _MOST_FALSE = 0.4, 0.15, 6
TIMES, FAULTS, FRAMES, LAYOUT = range(1, 5)
"""Keeps a clip's draws apart from each other, and from those of its augmentation."""
_NO_GRADIENT_CHUNKS = 4
"""How many times more frames run at once without gradient than with it."""


def random_for(seed: int, key: SampleKey, purpose: int) -> np.random.Generator:
    return generator(seed, key.stream, *key.counters, purpose)


class DetectedClip(NamedTuple):
    """One clip, as a detector has seen it."""

    key: SampleKey
    observations: Observations
    embeddings: Tensor
    """(R, D)."""

    @classmethod
    def of_frames(cls, key: SampleKey, frames: Sequence[Tensor]) -> "DetectedClip":
        """From each frame's `identified` rows."""
        rows, times = torch.cat(list(frames)), np.arange(len(frames)).repeat([len(frame) for frame in frames])
        facts = rows[:, :6].numpy(force=True)
        identities, classes = facts[:, :2].T.astype(np.int64)
        return cls(key, Observations(times, identities, facts[:, 2:], classes), rows[:, 6:])


class LoadedClip(NamedTuple):
    """One clip, for a detector that is still to see it."""

    key: SampleKey
    pixels: Tensor
    """(T, H, W, 3)."""
    objects: list[Instances]


@dataclass(frozen=True)
class ClipBatch:
    seed: int
    clip: Clip
    clips: Sequence[DetectedClip | LoadedClip]

    def __len__(self) -> int:
        return len(self.clips)

    def __getitem__(self, samples: slice) -> "ClipBatch":
        return ClipBatch(self.seed, self.clip, self.clips[samples])

    def identity_loss(self, decoder: IdentityDecoder, detected: Sequence[DetectedClip]) -> Loss:
        clip, clips, embeddings = self.clip, [], []
        for key, observations, own in detected:
            random = random_for(self.seed, key, LAYOUT)
            settings = clip.length, decoder.shape.words, clip.identities, clip.occlusion, clip.switch
            layouts = [lay_out(observations, *settings, random, clip.false_detections) for _ in range(clip.decodings)]
            clips.append((observations, layouts))
            looks, evidence = own.tensor_split([decoder.shape.looks], dim=1)
            kept = torch.from_numpy(random.random(looks.shape, np.float32) >= clip.dropout)
            looks = looks * to_device(kept, own.device) / max(1 - clip.dropout, 1e-3)
            embeddings.append(torch.cat([looks, evidence], dim=1))
        joined = to_device(torch.cat(embeddings), decoder.head.weight.device)
        return identity_loss(decoder, clips, joined, clip.checkpoint_decoder)


def with_evidence(detector: Detector, found: Instances, embeddings: Tensor, pixels: Tensor) -> Tensor:
    """The embeddings and, if the tracker reads them, each object's score and its colours in the (H, W, 3) pixels."""
    if not (detector.tracker and detector.tracker.shape.colours):
        return embeddings
    evidence = np.column_stack([found.confidence, colour_histograms(pixels.numpy(force=True), found.boxes)])
    return torch.cat([embeddings.float(), to_device(evidence.astype(np.float32), embeddings.device)], dim=1)


def identified(found: Instances, embeddings: Tensor, truth: Instances, class_count: int) -> Tensor:
    """(R, 6 + D) identity, class, box and embedding: of the detection that fits each object, and of a few false ones.

    Each frame is matched by itself, so the cost grows with a clip's length and not with its square. A detection
    that lies mostly on an ignore region is not false.
    """
    regions, truth = truth.regions, truth.without_crowds()
    ignored = (2 * box_intersections(found.boxes, regions) >= box_areas(found.boxes)[:, None]).any(axis=1)
    ious = box_ious(found.boxes, truth.boxes)
    fitness = ious + found.confidence[:, None] + (found.classes[:, None] == truth.classes)
    rows, objects = best_pairs(fitness * (ious >= _LEAST_OVERLAP))
    # A box that is reported under a second class has the first one's embedding, and cannot be told from it.
    taken = (found.boxes[:, None] == found.boxes[rows]).all(axis=2).any(axis=1)
    false = np.flatnonzero((found.confidence >= _LEAST_FALSE_SCORE) & ~taken & ~ignored)[:_MOST_FALSE]
    tracked = truth.tracks[objects] >= 0
    rows, objects = rows[tracked], objects[tracked]
    # Identities are wrapped to where float32 still tells them apart.
    identities = (truth.tracks[objects] * class_count + truth.classes[objects]) % (1 << 24)
    kept = np.concatenate([rows, false])
    classes = np.append(truth.classes[objects], found.classes[false])
    columns = np.column_stack([np.append(identities, np.full(len(false), FALSE)), classes, found.boxes[kept]])
    facts = torch.tensor(columns, dtype=torch.float32, device=embeddings.device)
    return torch.cat([facts, embeddings[torch.from_numpy(kept).to(embeddings.device)].float()], dim=1)


def detect_jointly(
    detector: Detector, batch: ClipBatch, dtype: torch.dtype, drop_loss: float | None
) -> tuple[dict[str, Loss], list[DetectedClip]]:
    """Runs a detector that trains along with its tracker, with gradient on only a few frames of each clip.

    Returns its losses, counted over those frames alone, and what it saw in all of them.
    """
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
        images = detector.normalise(to_device(pixels, device))
        targets = replace(Targets.pad(truth, device), drop_loss=drop_loss) if learns else None
        if learns and len(with_gradient) > settings.checkpoint:
            features, outputs = checkpoint(forward, images, targets, use_reentrant=False)
        else:
            features, outputs = forward(images, targets)
        embedded = detector.embed(images, features, outputs, LEAST_SCORE)
        for frame, (found, embeddings), labels, image in zip(frames, embedded, truth, pixels, strict=True):
            described = with_evidence(detector, found, embeddings, image)
            rows[frame] = identified(found, described, labels, detector.class_count)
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
