"""The clips of one step, and their identity loss."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from foveal.core.instances import Instances
from foveal.core.seeds import generator
from foveal.geometry.boxes import box_areas, box_intersections, box_ious
from foveal.loading.clips import Clip
from foveal.loading.sampling import SampleKey
from foveal.models.detector import Loss
from foveal.models.motip.decoder import IdentityDecoder
from foveal.models.motip.trajectories import FALSE, Observations, identity_loss, lay_out
from foveal.tracking.tracks import best_pairs

LEAST_SCORE = 0.01
"""Of the detections that may stand for an object."""
_LEAST_OVERLAP, _LEAST_FALSE_SCORE, _MOST_FALSE = 0.4, 0.15, 6
TIMES, FAULTS, FRAMES, LAYOUT = range(1, 5)
"""Keeps a clip's draws apart from each other, and from those of its augmentation."""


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
            clips.append((observations, [lay_out(observations, *settings, random) for _ in range(clip.decodings)]))
            kept = torch.from_numpy(random.random(own.shape, np.float32) >= clip.dropout)
            embeddings.append(own * kept.to(own.device, non_blocking=True) / max(1 - clip.dropout, 1e-3))
        joined = torch.cat(embeddings).to(decoder.head.weight.device, non_blocking=True)
        return identity_loss(decoder, clips, joined, clip.checkpoint_decoder)


def identified(found: Instances, embeddings: Tensor, truth: Instances, class_count: int) -> Tensor:
    """(R, 6 + D) identity, class, box and embedding: of the detection that fits each object, and of a few false ones.

    Each frame is matched by itself, so the cost grows with a clip's length and not with its square. A detection
    that lies mostly on an ignore region is not false.
    """
    regions, truth = truth.boxes[truth.is_crowd], truth.without_crowds()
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
