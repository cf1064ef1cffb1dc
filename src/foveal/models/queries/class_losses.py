"""Class losses for (S, B, Q, K) logits with a sigmoid each, summed to one value for each of the S predictions.

Where `counted` is given, it is an (S, B, Q, K or 1) weight for each score.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from foveal.models.overlap import iou
from foveal.models.queries.boxes import to_corners
from foveal.models.queries.matching import Pairs


def box_quality(predicted: Tensor, true: Tensor) -> Tensor:
    """The IoU of centred boxes, as a constant."""
    return iou(to_corners(predicted.detach()), to_corners(true))


def varifocal(logits: Tensor, pairs: Pairs, quality: Tensor, counted: Tensor | None = None) -> Tensor:
    """Scores learn the (P,) quality of their boxes, and good boxes count most (Zhang et al., 2021)."""
    weights = 0.75 * logits.detach().sigmoid().square()
    return sum_over_queries(_weighted_entropy(logits, pairs, quality, quality, weights), counted)


def matchability_aware(logits: Tensor, pairs: Pairs, quality: Tensor, counted: Tensor | None = None) -> Tensor:
    """Like the varifocal loss, but poor boxes count in full (Huang et al., 2025)."""
    weights = logits.detach().sigmoid() ** 1.5
    return sum_over_queries(_weighted_entropy(logits, pairs, quality**1.5, torch.ones_like(quality), weights), counted)


def sum_over_queries(losses: Tensor, counted: Tensor | None) -> Tensor:
    """(S,) from (S, B, Q, K)."""
    return (losses if counted is None else losses * counted).sum(dim=(1, 2, 3))


def _weighted_entropy(
    logits: Tensor, pairs: Pairs, paired_targets: Tensor, paired_weights: Tensor, weights: Tensor
) -> Tensor:
    paired = (*pairs.queries, pairs.classes)
    targets = torch.zeros_like(logits).index_put_(paired, paired_targets)
    weights = weights.index_put_(paired, paired_weights)
    return F.binary_cross_entropy_with_logits(logits, targets, weights, reduction="none")
