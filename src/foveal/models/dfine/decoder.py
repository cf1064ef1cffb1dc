"""Selects the most promising cells as queries, and refines their boxes layer by layer."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from foveal.models.blocks import RARE_CLASS_BIAS, ConvNorm
from foveal.models.dense.grid import flatten_levels, grid_of
from foveal.models.dfine.layers import LINEAR, DeformableAttention, Mlp, SelfAttention, xavier_linear, zero_linear
from foveal.models.dfine.settings import Size
from foveal.models.queries.boxes import to_centred, to_corners

BINS = 33
_FINEST_ANCHOR = 0.05
_MARGIN = 0.01
_SATURATING_LOGIT = 1e4
_LARGEST_HALF = 65504
_PEAKS = 4


class EdgeBins(nn.Module):
    """A box as four distributions: how far its left, top, right and bottom edges lie outside those of a base box.

    The bins are close together near the base box's edge. The outermost lie a whole side of it away.
    """

    shifts: Tensor
    """(BINS,) in sides of the base box."""

    def __init__(self, spread: float) -> None:
        super().__init__()
        inner = BINS // 2 - 1
        growing = (1 + spread / 2) ** (torch.arange(1, inner + 1, dtype=torch.float64) / inner) - 1
        outward = torch.cat([growing.float() / spread, torch.ones(1)])
        self.register_buffer("shifts", torch.cat([-outward.flip(0), torch.zeros(1), outward]), persistent=False)

    def boxes(self, base: Tensor, chances: Tensor) -> Tensor:
        """The expected (..., 4) centred boxes, given (..., 4, BINS) probabilities."""
        # Not a matrix product, which mixed precision would round.
        shifts = (chances * self.shifts).sum(dim=-1)
        return to_centred(to_corners(base) + shifts * _outward_sides(base))

    def targets(self, base: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
        """For each edge of the (..., 4) centred boxes: the bin below it, and the share that the next bin takes."""
        shifts = ((to_corners(boxes) - to_corners(base)) / _outward_sides(base)).clamp(-1, 1)
        below = (shifts[..., None] >= self.shifts[1:-1]).sum(dim=-1)
        return below, (shifts - self.shifts[below]) / (self.shifts[below + 1] - self.shifts[below])


def _outward_sides(boxes: Tensor) -> Tensor:
    sides = boxes[..., 2:].clamp(min=1e-12)
    return torch.cat([-sides, sides], dim=-1)


class Predictions(NamedTuple):
    """S ever better predictions for Q queries, in fp32. The last L come from the layers' edge distributions."""

    logits: Tensor
    """(S, B, Q, K)."""
    boxes: Tensor
    """(S, B, Q, 4) centred."""
    edges: Tensor
    """(L, B, Q, 4, BINS) logits."""
    base: Tensor
    """(B, Q, 4), the centred boxes that the distributions move."""

    def split(self, at: int) -> tuple["Predictions", "Predictions"]:
        """Those of the queries before `at`, and of the rest."""
        sections = [at, self.base.shape[1] - at]
        parts = *(column.split(sections, dim=2) for column in self[:3]), self.base.split(sections, dim=1)
        return Predictions(*(part[0] for part in parts)), Predictions(*(part[1] for part in parts))

    def preceded_by(self, logits: Tensor, boxes: Tensor) -> "Predictions":
        return self._replace(logits=torch.cat([logits[None], self.logits]), boxes=torch.cat([boxes[None], self.boxes]))


class Proposals(NamedTuple):
    content: Tensor
    """(B, Q, D)."""
    logits: Tensor
    boxes: Tensor


def _class_head(width: int, class_count: int) -> nn.Linear:
    head = nn.Linear(width, class_count)
    nn.init.constant_(head.bias, RARE_CLASS_BIAS)
    return head


def _inverse_sigmoid(x: Tensor) -> Tensor:
    return (x.clamp(1e-5, 1.0) / (1 - x).clamp(1e-5, 1.0)).log()


class Proposer(nn.Module):
    """Scores every cell, and gives a box for the best `queries` of them, or for all where there are fewer."""

    def __init__(self, size: Size, class_count: int, queries: int) -> None:
        super().__init__()
        width = size.decoder_width
        self.strides, self.queries = size.strides, queries
        self.embed = nn.Sequential(xavier_linear(width, width), nn.LayerNorm(width))
        self.class_head = _class_head(width, class_count)
        self.box_head = Mlp.correction(width, width, width, 4)

    def forward(self, maps: Sequence[Tensor], size: tuple[int, int]) -> Proposals:
        grid = grid_of(maps, self.strides)
        sides = _FINEST_ANCHOR / self.strides[0] * grid.strides
        anchors = torch.stack([grid.points[:, 0] / size[1], grid.points[:, 1] / size[0], sides, sides], dim=1)
        inside = ((anchors > _MARGIN) & (anchors < 1 - _MARGIN)).all(dim=1, keepdim=True)
        content = self.embed(flatten_levels(maps) * inside).float()
        logits = self.class_head(content).float()
        chosen = logits.detach().amax(dim=2).topk(min(self.queries, len(anchors))).indices
        content, logits = (
            column.gather(1, chosen[..., None].expand(-1, -1, column.shape[2])) for column in (content, logits)
        )
        anchor_logits = torch.where(inside, _inverse_sigmoid(anchors), _SATURATING_LOGIT)[chosen]
        return Proposals(content, logits, (self.box_head(content).float() + anchor_logits).sigmoid())


class DecoderLayer(nn.Module):
    def __init__(self, size: Size) -> None:
        super().__init__()
        width = size.decoder_width
        self.attention = SelfAttention(width)
        self.sampler = DeformableAttention(width, size.points)
        self.gate = zero_linear(2 * width, 2 * width)
        self.gate_norm = nn.LayerNorm(width)
        self.mlp = Mlp(width, size.decoder_hidden, width, linear=xavier_linear)
        self.norm = nn.LayerNorm(width)

    def forward(
        self, queries: Tensor, positions: Tensor, boxes: Tensor, values: Sequence[Tensor], visible: Tensor | None
    ) -> Tensor:
        queries = self.attention(queries, positions, visible)
        both = torch.cat([queries, self.sampler(queries + positions, boxes, values)], dim=2)
        kept, read = (self.gate(both).sigmoid() * both).chunk(2, dim=2)
        queries = self.gate_norm(kept + read)
        updated: Tensor = self.norm((queries + self.mlp(queries)).clamp(-_LARGEST_HALF, _LARGEST_HALF))
        return updated


class Decoder(nn.Module):
    def __init__(self, size: Size, class_count: int) -> None:
        super().__init__()
        width, depth = size.decoder_width, range(size.layers)
        self.position = Mlp(4, 2 * width, width, linear=xavier_linear)
        self.layers = nn.ModuleList(DecoderLayer(size) for _ in depth)
        self.base_head = Mlp.correction(width, width, width, 4)
        self.edge_heads = nn.ModuleList(Mlp.correction(width, width, width, 4 * BINS) for _ in depth)
        self.class_heads = nn.ModuleList(_class_head(width, class_count) for _ in depth)
        self.quality_heads = nn.ModuleList(Mlp.correction(4 * (_PEAKS + 1), 64, 1) for _ in depth)
        self.bins = EdgeBins(size.spread)

    def forward(
        self, queries: Tensor, boxes: Tensor, maps: Sequence[Tensor], visible: Tensor | None, every_layer: bool
    ) -> tuple[Predictions, Tensor]:
        """Predictions, and the (L, B, Q, D) queries after each layer, from the first queries and their centred boxes.

        With `every_layer`, the predictions are the base boxes and then each layer's; without, the last layer's.
        """
        values = DeformableAttention.split_heads(maps)
        all_logits, all_boxes, all_edges, all_queries = [], [], [], []
        edges = earlier = boxes.new_zeros(())
        for depth, layer in enumerate(self.layers):
            queries = layer(queries, self.position(boxes).clamp(-10, 10), boxes, values, visible)
            if depth == 0:
                first_boxes = (self.base_head(queries).float() + _inverse_sigmoid(boxes)).sigmoid()
                base = first_boxes.detach()
            edges = edges + self.edge_heads[depth](queries + earlier).float().unflatten(2, (4, BINS))
            chances = edges.softmax(dim=3)
            refined = self.bins.boxes(base, chances)
            if every_layer or depth == len(self.layers) - 1:
                logits = self.class_heads[depth](queries).float()
                if every_layer and depth == 0:
                    all_logits.append(logits)
                    all_boxes.append(first_boxes)
                all_logits.append(logits + self.quality_heads[depth](_sharpness(chances)).float())
                all_boxes.append(refined)
                all_edges.append(edges)
                all_queries.append(queries)
            boxes, earlier = refined.detach(), queries.detach()
        predictions = Predictions(torch.stack(all_logits), torch.stack(all_boxes), torch.stack(all_edges), base)
        return predictions, torch.stack(all_queries)


def _sharpness(chances: Tensor) -> Tensor:
    """How peaked (B, Q, 4, BINS) distributions are: the highest probabilities of each edge, and their mean."""
    peaks = chances.topk(_PEAKS).values
    return torch.cat([peaks, peaks.mean(dim=3, keepdim=True)], dim=3).flatten(2)


def memory_projection(size: Size) -> nn.Module:
    """Brings one of the encoder's maps to the decoder's width."""
    same = size.encoder_width == size.decoder_width
    return nn.Identity() if same else ConvNorm(size.encoder_width, size.decoder_width, style=LINEAR)
