"""Predicts, for each new detection, the ID token of its trajectory, or else that it is newborn."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from foveal.core.card import TrackerShape
from foveal.models.motip.layers import FeedForward, Layer, MotionCues
from foveal.models.motip.memory import RECALLED, Memory, ObjectTokens

IDENTITY = "identity"
"""The name of the tracker's loss term."""
_NEVER = -1e4
_RIVALRY_ROUNDS = 3


class Size(NamedTuple):
    width: int
    layers: int
    heads: int
    vocabulary: int
    has_geometry: bool


SIZES = {"small": Size(32, 2, 2, 256, has_geometry=True), "published": Size(256, 6, 16, 50, has_geometry=False)}


class IdentityDecoder(nn.Module):
    def __init__(self, shape: TrackerShape) -> None:
        super().__init__()
        self.shape, size = shape, SIZES[shape.size]
        self.width = width = size.width
        self.projection = nn.Linear(shape.looks, width) if shape.looks else None
        self.adapter = nn.Sequential(FeedForward(width), FeedForward(width))
        self.dictionary = nn.Embedding(shape.words + 1, width)
        """The ID vocabulary's embeddings, under the name that model files have for them."""
        self.layers = nn.ModuleList(Layer(2 * width, size.heads, shape.window, not n) for n in range(size.layers))
        self.head = nn.Linear(width, shape.words + 1, bias=False)
        self.geometry = MotionCues(size.layers * size.heads, shape.colours > 0) if size.has_geometry else None
        for module in self.modules():
            if isinstance(module, nn.Linear) or module is self.dictionary:
                nn.init.xavier_uniform_(module.weight)

    @property
    def has_learnt(self) -> bool:
        """The time bias starts at zero."""
        return bool(self.get_parameter("layers.0.time_bias.weight").any())

    @torch.no_grad()
    def inherit(self, other: "IdentityDecoder") -> None:
        """Take the weights of one whose window or ID vocabulary may differ. Further ID tokens stay as they are."""
        for name, own in self.named_parameters():
            theirs = other.get_parameter(name)
            shared = min(len(own), len(theirs))
            own[:shared] = theirs[:shared]
            # A longer window goes on like the oldest frame, and the last ID token always stands for a newborn.
            own[shared if name.endswith("time_bias.weight") else -1 :] = theirs[-1]

    def id_modules(self) -> tuple[nn.Module, ...]:
        return self.dictionary, self.head

    def features(self, embeddings: Tensor) -> Tensor:
        """(N, C) from a detector's (N, D) embeddings. A decoder of boxes alone gives zeros."""
        if self.projection is None:
            return embeddings.new_zeros(len(embeddings), self.width)
        projected: Tensor = self.projection(embeddings.float())
        return projected

    def forward(self, queries: ObjectTokens, past: ObjectTokens, ids: Tensor, checkpointed: bool = False) -> Tensor:
        """(B, T, Q, N + R + 1) logits: of the N trajectories, of any R unused ID tokens, and of being newborn.

        `ids` is a (B, K) order of the ID vocabulary, whose first N label the trajectories. The queries' last frame
        follows the last of the past, and a query sees only the frames before its own.
        """
        (_, frames, count), columns = queries.present.shape, past.present.shape[2]
        labels = self.dictionary(ids[:, None, :columns]).expand_as(past.features)
        tokens = torch.cat([self.adapter(past.features), labels], dim=3)
        state = torch.cat([queries.features, self.dictionary.weight[-1].expand_as(queries.features)], dim=3)
        biases: tuple[Tensor | None, ...]
        if self.geometry is None:
            memory, votes = Memory.of_everything(past.present, frames, count), None
            biases = (None,) * len(self.layers)
        else:
            memory = Memory.of_recalled(past.present, frames)
            stacked, votes = self.geometry(queries, past, memory)
            biases = stacked.chunk(len(self.layers), dim=4)
        for layer, bias in zip(self.layers, biases, strict=True):
            inputs = state, queries.present, tokens, memory, bias
            state = checkpoint(layer, *inputs, use_reentrant=False) if checkpointed else layer(*inputs)
        order = F.pad(ids if votes is None else ids[:, :columns], (0, 1), value=self.shape.words)
        logits = state[..., self.width :] @ F.embedding(order, self.head.weight).mT[:, None]
        if votes is None:
            return logits
        last = slice(None, None, len(RECALLED))
        alike = queries.classes[..., None] == memory.take(past.classes[..., None]).mT[..., last]
        possible = memory.visible[..., last] & queries.present[..., None] & alike
        odds = torch.where(possible, votes + logits[..., :-1] - logits[..., -1:], _NEVER)
        return F.pad(_among_rivals(odds), (0, 1))


def _among_rivals(odds: Tensor) -> Tensor:
    """(..., Q, N) log odds against being newborn, lowered where other queries want the same trajectory.

    These are rounds of Sinkhorn's normalisation, in which any row or column may stay unpaired.
    """
    taken = odds.new_zeros(())
    for _ in range(_RIVALRY_ROUNDS):
        content = F.softplus((odds - taken).logsumexp(dim=-1, keepdim=True))
        taken = F.softplus((odds - content).logsumexp(dim=-2, keepdim=True))
    return odds - taken
