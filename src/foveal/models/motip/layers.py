"""The layers of the identity decoder, and the small decoder's motion and appearance cues."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from foveal.models.motip.memory import RECALLED, Memory, ObjectTokens
from foveal.models.overlap import iou

_CUES, _EVIDENCE_CUES, _HIDDEN = 16, 4, 24
_FINEST = 0.01
"""Distances below this share of a box's side are all alike."""


class FeedForward(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.inner = nn.Sequential(nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width))
        self.norm = nn.LayerNorm(width)

    def forward(self, values: Tensor) -> Tensor:
        normed: Tensor = self.norm(values + self.inner(values))
        return normed


class _Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query, self.source, self.out = (nn.Linear(width, count * width) for count in (1, 2, 1))
        self.norm = nn.LayerNorm(width)

    def forward(self, queries: Tensor, sources: Tensor, bias: Tensor) -> Tensor:
        """(B, G, L, D) queries attend to (B, G, S, 2D) results of `source`, with a (B, G, H, L, S) bias."""
        # A key and a value of zeros, always visible, keep a query with nothing to look at finite.
        parts = self.query(queries), *F.pad(sources, (0, 0, 0, 1)).chunk(2, dim=3)
        asked, keys, values = (part.unflatten(3, (self.heads, -1)).transpose(2, 3) for part in parts)
        weights = (asked / asked.shape[-1] ** 0.5 @ keys.mT + F.pad(bias, (0, 1))).softmax(dim=4)
        normed: Tensor = self.norm(queries + self.out((weights @ values).transpose(2, 3).flatten(3)))
        return normed


class Layer(nn.Module):
    def __init__(self, width: int, heads: int, window: int, is_first: bool) -> None:
        super().__init__()
        self.among_queries = None if is_first else _Attention(width, heads)
        self.to_past = _Attention(width, heads)
        self.feed_forward = FeedForward(width)
        self.time_bias = nn.Embedding.from_pretrained(torch.zeros(window, heads), freeze=False)

    def forward(self, queries: Tensor, present: Tensor, past: Tensor, memory: Memory, bias: Tensor | None) -> Tensor:
        """(B, T, Q, D) queries, of which (B, T, Q) are present, and (B, T, N, D) tokens. `bias` is (B, G, L, S, H)."""
        if self.among_queries is not None:
            absent = torch.where(present, 0, -torch.inf)[:, :, None, None]
            queries = self.among_queries(queries, self.among_queries.source(queries), absent)
        timed = self.time_bias(memory.ages) if bias is None else self.time_bias(memory.ages) + bias
        masked = torch.where(memory.visible[..., None], timed, -torch.inf).movedim(4, 2)
        grouped = queries.reshape(*memory.places.shape[:2], -1, queries.shape[3])
        updated: Tensor = self.feed_forward(self.to_past(grouped, memory.take(self.to_past.source(past)), masked))
        return updated.view_as(queries)


class MotionCues(nn.Module):
    """Its cues are the same wherever a scene lies, however large it is, and in a mirror."""

    def __init__(self, bias_count: int, reads_evidence: bool) -> None:
        super().__init__()
        self.reads_evidence = reads_evidence
        self.pair = nn.Linear(_CUES + reads_evidence * _EVIDENCE_CUES, _HIDDEN)
        self.biases = nn.Linear(_HIDDEN, bias_count)
        self.vote = nn.Sequential(nn.Linear(len(RECALLED) * _HIDDEN, 48), nn.ReLU(), nn.Linear(48, 1))

    def forward(self, queries: ObjectTokens, past: ObjectTokens, memory: Memory) -> tuple[Tensor, Tensor]:
        """(B, T, Q, S, H) attention biases, and each query's (B, T, Q, N) votes for the trajectories."""
        similarity = F.normalize(queries.features, dim=3) @ memory.take(F.normalize(past.features, dim=3)).mT
        with torch.no_grad():
            cues = _cues(queries.boxes, memory.take(past.boxes), memory.ages[:, :, 0].to(similarity.dtype))
            if self.reads_evidence:
                cues += _evidence_cues(queries, past, memory)
        hidden = self.pair(torch.stack([*cues, 4 * similarity]).movedim(0, -1)).relu()
        return self.biases(hidden), self.vote(hidden.unflatten(3, (-1, len(RECALLED))).flatten(4))[..., 0]


def _evidence_cues(queries: ObjectTokens, past: ObjectTokens, memory: Memory) -> list[Tensor]:
    """Each (B, T, Q, S): how unlike the colours are, both scores, and the query's IoU with a surer detection."""
    assert queries.evidence is not None and past.evidence is not None
    recalled = memory.take(past.evidence)
    scores, earlier_scores = queries.evidence[..., :1], recalled[..., :1].mT
    distances = (1 - queries.evidence[..., 1:] @ recalled[..., 1:].mT).clamp(min=0)
    surer = queries.present[:, :, None] & (scores.mT > scores)
    duplication = (iou(queries.boxes[:, :, :, None], queries.boxes[:, :, None]) * surer).amax(dim=3, keepdim=True)
    cues = (distances + _FINEST).log() + 2, 6 * scores - 3, 6 * earlier_scores - 3, 6 * duplication - 1
    return list(torch.broadcast_tensors(*cues))


def _cues(boxes: Tensor, recalled: Tensor, ages: Tensor) -> list[Tensor]:
    """Each (B, T, Q, S), from (B, T, Q, 4) boxes, and (B, T, S, 4) earlier ones with their (B, T, S) ages."""
    # Edges come first, so that the arithmetic runs over long rows.
    edges = recalled.movedim(3, 0).unflatten(3, (-1, len(RECALLED)))
    by_trajectory = ages.unflatten(2, (-1, len(RECALLED)))
    gap, span = by_trajectory[..., :1], by_trajectory - by_trajectory[..., :1]
    speeds = (edges[..., :1] - edges) / span.clamp(min=1)
    # A speed is trusted for about twice as long as it was measured over.
    expected = edges[..., :1] + speeds * torch.minimum(gap, 2 * span)
    now = boxes.movedim(3, 0).contiguous()[..., None]
    then, expected, speeds = (part.flatten(3).contiguous()[:, :, :, None] for part in (edges, expected, speeds))
    sides, earlier_sides = (now[2:] - now[:2]).clamp(min=1e-6), (then[2:] - then[:2]).clamp(min=1e-6)
    scale = (sides + earlier_sides).repeat(2, 1, 1, 1, 1) / 2
    moved, missed = (now - then) / scale, (now - expected) / scale
    distances = [
        *moved,
        *missed,
        torch.hypot(missed[0] + missed[2], missed[1] + missed[3]) / 2,
        *(sides / earlier_sides).log(),
        (speeds / scale).abs().mean(dim=0),
    ]
    overlaps = [4 * iou(now.movedim(0, -1), other.movedim(0, -1)) - 1 for other in (then, expected)]
    age = ages.log()[:, :, None].expand_as(overlaps[0]) - 1.5
    return [*((distance.abs() + _FINEST).log() / 1.5 + 1 for distance in distances), *overlaps, age]
