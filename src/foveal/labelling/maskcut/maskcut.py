"""MaskCut (Wang et al., 2023) on several graphs of one image's patches, each of which then proposes objects."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from foveal.geometry.arrays import Bools, Floats
from foveal.labelling.maskcut.framing import outline
from foveal.labelling.maskcut.spectral import cut_vectors

_SHARES = (0.5, 0.35, 0.2, 0.1)
"""The share of all pairs of patches that each graph joins. No one similarity suits every network, layer and image."""
_PASSES = 3
_WEAK_EDGE = 0.01
"""Not the published 1e-5, with which a pass is wasted on cutting off one stray patch."""
_BACKGROUND_RIM = 0.25
_FEWEST_PATCHES = 3
_LATER_PASS_WEIGHT = 0.7
_OTHER_PART_WEIGHT = 0.5


class Proposal(NamedTuple):
    patches: Bools
    """(H, W)."""
    weight: float
    """Its share of all the votes that one object can get."""


def propose(tokens: Tensor, picture: Bools, shares: Sequence[float] = _SHARES) -> list[Proposal]:
    """From the (H, W) picture's patches among (L, H, W, C) unit vectors, with a graph for each layer and share."""
    flat, rim = tokens.flatten(1, 2), outline(picture)
    similarities = flat @ flat.mT
    sample = similarities.flatten(1)[:, :: flat.shape[1] // 8 * 2 + 1]
    thresholds = sample.quantile(1 - sample.new_tensor(shares), dim=1)
    weights = (similarities >= thresholds[..., None, None]).flatten(0, 1).float().clamp_(min=_WEAK_EDGE)
    free, proposals = np.tile(picture, (len(weights), 1, 1)), []
    for number in range(_PASSES):
        kept = torch.from_numpy(free).to(weights).flatten(1)
        weights.mul_(kept[:, None]).mul_(kept[..., None])
        vote = _LATER_PASS_WEIGHT**number / len(weights)
        for graph, vector in enumerate(cut_vectors(weights).cpu().numpy().reshape(free.shape)):
            parts = foreground_parts(vector, free[graph], rim)
            # Even a part too small to propose leaves the graph, or the next pass would find it again.
            for index, part in enumerate(parts):
                free[graph] &= ~part
                if part.sum() >= _FEWEST_PATCHES:
                    proposals.append(Proposal(part, vote * (_OTHER_PART_WEIGHT if index else 1)))
    return proposals


def foreground_parts(vector: Floats, free: Bools, rim: Bools) -> list[Bools]:
    """The connected parts of the foreground of a cut of the (H, W) free patches, that of its extreme patch first.

    The foreground is the side with the extreme patch, unless that side lies along the rim.
    """
    vector = vector * np.sign(vector.flat[np.abs(vector).argmax()])
    if not free.any() or not np.ptp(vector[free]):
        return []
    # Midway between the two sides' means. The published mean lies near the larger side, and fattens the smaller.
    threshold = vector[free].mean()
    for _ in range(5):
        front, back = free & (vector > threshold), free & (vector <= threshold)
        if not (front.any() and back.any()):
            return []
        threshold = (vector[front].mean() + vector[back].mean()) / 2
    if front[rim].mean() > _BACKGROUND_RIM and rim[front].mean() > rim[back].mean():
        vector, front = -vector, back
    numbered, count = ndimage.label(front)
    parts = [numbered == number for number in range(1, count + 1)]
    return sorted(parts, key=lambda part: -vector[part].max())
