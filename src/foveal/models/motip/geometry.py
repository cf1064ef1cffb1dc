"""The small decoder's motion and appearance cues, for each query beside each trajectory."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from foveal.models.motip.memory import RECALLED, Memory, ObjectTokens
from foveal.models.overlap import iou

_CUES, _HIDDEN = 16, 24
_FINEST = 0.01
"""Distances below this share of a box's side are all alike."""


class MotionCues(nn.Module):
    """Its cues are the same wherever a scene lies, however large it is, and in a mirror."""

    def __init__(self, bias_count: int) -> None:
        super().__init__()
        self.pair = nn.Linear(_CUES, _HIDDEN)
        self.biases = nn.Linear(_HIDDEN, bias_count)
        self.vote = nn.Sequential(nn.Linear(len(RECALLED) * _HIDDEN, 48), nn.ReLU(), nn.Linear(48, 1))

    def forward(self, queries: ObjectTokens, past: ObjectTokens, memory: Memory) -> tuple[Tensor, Tensor]:
        """(B, T, Q, S, H) attention biases, and each query's (B, T, Q, N) votes for the trajectories."""
        similarity = F.normalize(queries.features, dim=3) @ memory.take(F.normalize(past.features, dim=3)).mT
        with torch.no_grad():
            cues = _cues(queries.boxes, memory.take(past.boxes), memory.ages[:, :, 0].to(similarity.dtype))
        hidden = self.pair(torch.stack([*cues, 4 * similarity]).movedim(0, -1)).relu()
        return self.biases(hidden), self.vote(hidden.unflatten(3, (-1, len(RECALLED))).flatten(4))[..., 0]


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
