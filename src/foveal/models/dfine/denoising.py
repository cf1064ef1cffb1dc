"""Contrastive denoising (Zhang et al., 2023): extra queries that start near each object and need no matching."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from foveal.geometry.arrays import Ints
from foveal.models.detector import Targets
from foveal.models.queries.boxes import from_pixels, to_centred, to_corners
from foveal.models.queries.matching import UNPAIRED

_RELABELLED_SHARE = 0.25


class NoisyQueries(NamedTuple):
    """G groups of M positive and then M negative slots, where the fullest image has M objects."""

    content: Tensor
    """(B, 2GM, D)."""
    boxes: Tensor
    """(B, 2GM, 4) centred."""
    pairing: Ints
    """(B, 2GM). A positive slot is paired with the object that it was made from."""
    groups: int

    def visibility(self, ordinary: int) -> Tensor | None:
        """What each may attend to, with these slots ahead of the ordinary queries: those, and its own group."""
        slots = self.boxes.shape[1]
        if not slots:
            return None
        group = torch.arange(slots + ordinary, device=self.boxes.device) // (slots // self.groups)
        return (group[:, None] == group) | (group >= self.groups)


class Denoiser(nn.Module):
    def __init__(self, class_count: int, width: int, copies: int) -> None:
        super().__init__()
        self.classes = nn.Embedding(class_count, width)
        self.copies = copies

    def forward(self, targets: Targets, size: tuple[int, int]) -> NoisyQueries:
        # With no objects there are no slots, but the embedding is still looked up, and so has a gradient.
        fullest = max(targets.counts) if self.copies else 0
        groups = max(1, self.copies // fullest) if fullest else 1
        present, classes, boxes = (
            column[:, None, None, :fullest].expand(-1, groups, 2, fullest, *column.shape[2:])
            for column in (targets.present, targets.classes, from_pixels(targets.boxes, size))
        )
        relabelled = torch.rand(classes.shape, device=classes.device) < _RELABELLED_SHARE
        classes = torch.where(relabelled, torch.randint_like(classes, self.classes.num_embeddings), classes)
        content = self.classes(classes) * present[..., None]
        pairing = _pairing(targets.counts, groups, fullest)
        return NoisyQueries(content.flatten(1, 3), _jitter(boxes).flatten(1, 3), pairing, groups)


def _jitter(boxes: Tensor) -> Tensor:
    """Move each edge of (B, G, 2, M, 4) centred boxes: by under half a side in positives, and over it in negatives."""
    negative = torch.arange(2, device=boxes.device)[:, None, None]
    moves = (torch.rand_like(boxes) + negative) * (torch.randint_like(boxes, 2) - 0.5) * boxes[..., 2:].tile(2)
    return to_centred((to_corners(boxes) + moves).clamp(0, 1)).abs().clamp(1e-5, 1 - 1e-5)


def _pairing(counts: tuple[int, ...], groups: int, fullest: int) -> Ints:
    present = np.arange(2 * fullest) < np.array(counts)[:, None]
    group = np.full(present.shape, UNPAIRED)
    group[present] = np.arange(present.sum())
    return np.tile(group, groups)
