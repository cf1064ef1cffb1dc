"""Which of a clip's earlier detections each query may look at."""

from typing import NamedTuple

import torch
from torch import Tensor

from foveal.models.devices import to_device

RECALLED = (0, 1, 3, 7, 15)
"""The detections of a trajectory that the small decoder looks at, counted back from its last."""


class ObjectTokens(NamedTuple):
    """Up to N objects in each of T frames of B clips. As trajectories, a column is one identity."""

    features: Tensor
    """(B, T, N, C)."""
    boxes: Tensor
    """(B, T, N, 4)."""
    classes: Tensor
    present: Tensor
    """(B, T, N)."""
    evidence: Tensor | None = None
    """(B, T, N, 1 + D) each score and colour histogram, for a decoder that reads them."""


class Memory(NamedTuple):
    """Queries in G groups of L, each group with S detections to look at."""

    places: Tensor
    """(B, G, S) indices into the past's flattened frames and columns."""
    ages: Tensor
    """(B, G, L, S) frames from each detection to each query, or anything that broadcasts to that."""
    visible: Tensor
    """Likewise."""

    @classmethod
    def of_everything(cls, present: Tensor, query_frames: int, query_count: int) -> "Memory":
        """One group, in which a query sees all of every earlier frame."""
        (clips, frames, columns), device = present.shape, present.device
        places = torch.arange(frames * columns, device=device)
        now = torch.arange(frames - query_frames + 1, frames + 1, device=device).repeat_interleave(query_count)
        ages = (now[:, None] - places // columns)[None, None]
        return cls(places.expand(clips, 1, -1), ages.clamp(min=0), (ages > 0) & present.view(clips, 1, 1, -1))

    @classmethod
    def of_recalled(cls, present: Tensor, query_frames: int) -> "Memory":
        """A group for each frame, which sees `RECALLED` of each trajectory. Its cost grows with T, not T squared.

        Where a trajectory is too short, its first detection stands in.
        """
        (_, frames, columns), device = present.shape, present.device
        counts = present.cumsum(dim=1).mT.contiguous()
        seen = counts[..., frames - query_frames :, None]
        wanted = (seen - to_device(torch.tensor(RECALLED), device)).clamp(min=1)
        times = torch.searchsorted(counts, wanted.flatten(2)).clamp(max=frames - 1).view_as(wanted).transpose(1, 2)
        places = times * columns + torch.arange(columns, device=device)[:, None]
        ages = torch.arange(frames - query_frames + 1, frames + 1, device=device)[:, None, None] - times
        visible = (seen > 0).expand_as(wanted).transpose(1, 2)
        return cls(places.flatten(2), ages.clamp(min=1).flatten(2)[:, :, None], visible.flatten(2)[:, :, None])

    def take(self, values: Tensor) -> Tensor:
        """(B, G, S, D) from (B, T, N, D)."""
        flat = values.flatten(1, 2)
        starts = torch.arange(len(flat), device=flat.device)[:, None, None] * flat.shape[1]
        return flat.flatten(0, 1).index_select(0, (self.places + starts).flatten()).view(*self.places.shape, -1)
