"""A mask for each query, as its product with a map of pixel embeddings. It follows D-FINE-seg's head.

L layers, B images, Q queries, N objects; masks have H x W cells.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from foveal.geometry import MASKS
from foveal.geometry.arrays import Ints
from foveal.models.detector import Loss, Targets
from foveal.models.devices import to_device
from foveal.models.dfine.layers import Mlp
from foveal.models.heads.masks import MaskTargets
from foveal.models.queries.matching import UNPAIRED

MASK_TERMS = ("mask", "dice")
_WIDTH = 256
_EPSILON = 1e-6


class QueryMasks(NamedTuple):
    kernels: Tensor
    """(L, B, Q, C)."""
    pixels: Tensor | tuple[Tensor, ...]
    """(B, C, H, W)."""

    def of_last_layer(self, images: slice, queries: Tensor) -> Tensor:
        """(B, N, H, W) for (B, N) queries of some images."""
        assert isinstance(self.pixels, Tensor)
        kernels = self.kernels[-1, images].gather(1, queries[..., None].expand(-1, -1, _WIDTH))
        return torch.unflatten(kernels @ self.pixels[images].flatten(2), 2, self.pixels.shape[2:])

    def logits(self, image: int, layers: int | slice | Tensor, queries: slice | Tensor) -> Tensor:
        """(..., H * W) for the chosen kernels of one image."""
        return self.kernels[:, image][layers, queries] @ self.pixels[image].flatten(1)


def _normed(inputs: int, kernel: int) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(inputs, _WIDTH, kernel, padding=kernel // 2, bias=False), nn.GroupNorm(32, _WIDTH))


class QueryMaskHead(nn.Module):
    def __init__(self, levels: int, encoder_width: int, decoder_width: int) -> None:
        super().__init__()
        self.laterals = nn.ModuleList(_normed(encoder_width, 1) for _ in range(levels))
        self.fuse, self.refine = _normed(_WIDTH, 3), _normed(_WIDTH, 3)
        self.kernel = Mlp(decoder_width, decoder_width, decoder_width, _WIDTH)

    def forward(self, encoded: Sequence[Tensor], queries: Tensor) -> QueryMasks:
        """From the encoder's maps, at half the stride of the finest, and from (L, B, Q, D) queries."""
        summed, *coarser = (lateral(level) for lateral, level in zip(self.laterals, encoded, strict=True))
        for level in coarser:
            summed = summed + F.interpolate(level, summed.shape[2:], mode="bilinear")
        pixels = self.refine(F.interpolate(self.fuse(summed).relu(), scale_factor=2, mode="bilinear")).relu()
        return QueryMasks(self.kernel(queries).float() / math.sqrt(_WIDTH), pixels.float())


class TrueMasks(NamedTuple):
    """In the order of `Objects`. One with only a box is blank, and `known` keeps it out of every sum."""

    coverage: Tensor
    """(N, H * W) in 0 to 255."""
    boxes: Tensor
    """(N, H * W) the cells that each object's box touches."""
    known: Tensor
    """(N,) 0 or 1."""
    counts: tuple[int, ...]

    @classmethod
    def of(cls, targets: Targets, like: QueryMasks) -> "TrueMasks":
        masks: MaskTargets = targets.of_heads[MASKS]
        height, width = like.pixels[0].shape[1:]
        stride = masks.size[0] // height
        images, slots = targets.places()
        rows = masks.to_device(masks.rows(targets.classes.shape)[images, slots])
        boxes = targets.boxes[masks.to_device(images), masks.to_device(slots)] / stride
        left, top, right, bottom = boxes[..., None].unbind(1)
        x, y = (torch.arange(cells, device=boxes.device) for cells in (width, height))
        touched = ((y + 1 > top) & (y < bottom))[:, :, None] & ((x + 1 > left) & (x < right))[:, None]
        known = (rows < len(masks)).float()
        return cls(masks.on_grid(stride)[rows].flatten(1), touched.flatten(1), known, targets.counts)

    @torch.no_grad()
    def costs(self, masks: QueryMasks) -> Tensor:
        """(L, N, Q) the Dice and mean focal loss over the whole map, of each object with its own image's queries."""
        layers, _, queries, _ = masks.kernels.shape
        costs, first = masks.kernels.new_zeros(layers, len(self.known), queries), 0
        for image, count in enumerate(self.counts):
            own, first = slice(first, first + count), first + count
            truth = self.coverage[own] / 255
            for layer in range(layers if count else 0):
                costs[layer, own] = _pair_costs(masks.logits(image, layer, slice(None)), truth)
        return costs * self.known[:, None]

    def losses(self, masks: QueryMasks, pairing: Ints) -> dict[str, Loss]:
        """Totals over the pairs of an (L, B, Q) pairing, inside the true boxes; the count is one layer's pairs."""
        device, entropies, dices, counts = self.known.device, [], [], []
        for image in range(pairing.shape[1]):
            paired = np.nonzero(pairing[:, image] != UNPAIRED)
            layers, queries, objects = to_device(np.stack([*paired, pairing[:, image][paired]]), device)
            logits, known = masks.logits(image, layers, queries), self.known[objects]
            inside = self.boxes[objects].float()
            truth, chances = self.coverage[objects] / 255 * inside, logits.sigmoid() * inside
            entropy = F.binary_cross_entropy_with_logits(logits, truth, inside, reduction="none")
            entropies.append(known @ (entropy.sum(dim=1) / inside.sum(dim=1).clamp(min=1)))
            dices.append(known @ _dice((chances * truth).sum(dim=1), chances.sum(dim=1) + truth.sum(dim=1)))
            counts.append(known.sum() / len(pairing))
        count = torch.stack(counts).sum()
        return {"mask": Loss(torch.stack(entropies).sum(), count), "dice": Loss(torch.stack(dices).sum(), count)}


class MaskCriterion:
    """The matching costs and loss terms of masks whose last `queries` are not denoising slots."""

    def __init__(self, masks: QueryMasks, targets: Targets, queries: int) -> None:
        self.truth = TrueMasks.of(targets, masks)
        self.noisy, self.own = masks.kernels[:, :, :-queries], masks.kernels[:, :, -queries:]
        # As slices of one tensor, each image's pixels would get a gradient as large as the whole.
        self.pixels = tuple(masks.pixels)

    def costs(self) -> Tensor:
        return self.truth.costs(QueryMasks(self.own, self.pixels))

    def losses(self, pairings: Ints, fixed: Ints | None) -> dict[str, Loss]:
        """From the layers' own (L, B, Q) pairings, and the denoising slots' (B, slots)."""
        parts = {"": (self.own[-1:], pairings[-1:]), "_aux": (self.own[:-1], pairings[:-1])}
        if fixed is not None:
            parts["_dn"] = self.noisy, np.broadcast_to(fixed, self.noisy.shape[:3])
        return {
            name + suffix: loss
            for suffix, (kernels, pairing) in parts.items()
            for name, loss in self.truth.losses(QueryMasks(kernels, self.pixels), pairing).items()
        }


def _dice(shared: Tensor, summed: Tensor) -> Tensor:
    return 1 - (2 * shared + _EPSILON) / (summed + _EPSILON)


def _pair_costs(logits: Tensor, truth: Tensor) -> Tensor:
    """(N, Q) from (Q, H * W) logits and (N, H * W) masks."""
    chances, as_background = logits.sigmoid(), F.softplus(logits)
    as_object = 0.25 * (1 - chances).square() * (as_background - logits)
    as_background *= 0.75 * chances.square()
    focal = (truth @ (as_object - as_background).T + as_background.sum(dim=1)) / truth.shape[1]
    return focal + _dice(truth @ chances.T, truth.sum(dim=1, keepdim=True) + chances.sum(dim=1))
