"""MaskCut (Wang et al., 2023) on several graphs of one image's patches, each of which then proposes objects."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from foveal.core.preprocessing import resize
from foveal.geometry.arrays import Bools, Floats, Pixels

_SHARES = (0.5, 0.35, 0.2, 0.1)
"""The share of all pairs of patches that each graph joins. No one similarity suits every network, layer and image."""
_PASSES = 3
_WEAK_EDGE = 0.01
"""Not the published 1e-5, with which a pass is wasted on cutting off one stray patch."""
_BACKGROUND_RIM = 0.25
_FEWEST_PATCHES = 3
_LATER_PASS_WEIGHT = 0.7
_OTHER_PART_WEIGHT = 0.5
_CELLS_PER_PATCH = 4
_BRIGHTEST_PADDING = 12
_LEAST_PICTURED, _LEAST_FILLED = 0.5, 0.93
_LANCZOS_STEPS = 24
_TINY = 1e-6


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


def pictured(image: Pixels, rows: int, columns: int) -> Bools:
    """(H, W) the patches that are not black padding, such as a letterbox or the corners of a rotated image.

    Black is padding only around one large, convex picture. Otherwise it is a ground that objects lie on.
    What lies along the picture's rim is taken for background.
    """
    cells = resize(image, _CELLS_PER_PATCH * rows, _CELLS_PER_PATCH * columns)
    lit = ndimage.binary_fill_holes(cells.max(axis=2) > _BRIGHTEST_PADDING)
    if lit.mean() >= _LEAST_PICTURED:
        hull = np.zeros(lit.shape, np.uint8)
        cv2.fillConvexPoly(hull, cv2.convexHull(np.argwhere(lit)[:, ::-1].astype(np.int32)), 1)
        if lit.sum() >= _LEAST_FILLED * hull.sum():
            return np.asarray(hull.reshape(rows, _CELLS_PER_PATCH, columns, -1).mean(axis=(1, 3)) > 0.75)
    return np.ones((rows, columns), bool)


def outline(patches: Bools) -> Bools:
    """Those that border a patch outside the set, or the grid's edge."""
    return np.asarray(patches & ~ndimage.binary_erosion(patches))


def cut_vectors(weights: Tensor) -> Tensor:
    """The normalised cut (Shi and Malik, 2000) of G graphs at once, from their (G, N, N) symmetric weights W.

    It is the (G, N) x of the second-smallest eigenvalue of (D - W) x = lambda D x, and 0 at nodes with no edges.
    A few steps of Lanczos' method find it, as torch's own partial solver takes one graph at a time.
    """
    degrees = weights.sum(dim=2)
    scale = torch.where(degrees > 0, degrees.rsqrt(), 0)
    basis = weights.new_zeros(len(weights), _LANCZOS_STEPS + 1, weights.shape[1])
    images = torch.zeros_like(basis[:, 1:])
    # The first eigenvector is known, and all that follows is kept at right angles to it.
    basis[:, 0] = _unit(degrees.sqrt())
    start = torch.rand(weights.shape[1], generator=torch.Generator().manual_seed(0)).to(weights.device)
    vector = start * (degrees > 0)
    for step in range(1, _LANCZOS_STEPS + 1):
        for _ in range(2):  # Once is not enough in float32.
            known = basis[:, :step]
            vector = _unit(vector - ((vector[:, None] @ known.mT) @ known)[:, 0])
        basis[:, step] = vector
        vector = images[:, step - 1] = scale * ((scale * vector)[:, None] @ weights)[:, 0]
    # The matrices are tiny, and not every device can decompose them.
    largest: Tensor = torch.linalg.eigh((basis[:, 1:] @ images.mT).cpu()).eigenvectors[..., -1].to(weights.device)
    return scale * (largest[:, None] @ basis[:, 1:])[:, 0]


def _unit(vectors: Tensor) -> Tensor:
    """Scaled to length 1, or zeroed where nothing but rounding is left."""
    lengths = torch.linalg.vector_norm(vectors, dim=1, keepdim=True)
    return torch.where(lengths > _TINY, vectors / lengths, 0)
