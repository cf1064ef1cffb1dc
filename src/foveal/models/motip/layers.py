"""The layers of the identity decoder."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from foveal.models.motip.memory import Memory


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
