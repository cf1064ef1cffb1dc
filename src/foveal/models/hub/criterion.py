"""The losses of DETR and its descendants, for all of a batch's S predictions at once."""

import torch
from torch import Tensor
from torchvision.ops import sigmoid_focal_loss

from foveal.models.detector import Loss
from foveal.models.hub.kinds import Scoring
from foveal.models.queries.boxes import GIOU_WEIGHT, L1_WEIGHT, box_errors
from foveal.models.queries.class_losses import box_quality, sum_over_queries, varifocal
from foveal.models.queries.matching import Matcher, Objects, Pairs

TERMS = ("class", "l1", "giou")
AUXILIARY_TERMS = tuple(f"{name}_aux" for name in TERMS)
_NO_OBJECT, _FOCAL = 0.1, 2.0
_GRADED_WEIGHT = 4.0
"""Of a cross-entropy whose targets are IoUs."""


def class_scores(logits: Tensor, scoring: Scoring) -> Tensor:
    """(..., K), without a softmax's last class."""
    return logits.softmax(dim=-1)[..., :-1] if scoring == "softmax" else logits.sigmoid()


def set_losses(logits: Tensor, boxes: Tensor, objects: Objects, scoring: Scoring, matches: int = 1) -> dict[str, Loss]:
    """From (S, B, Q, K) logits and (S, B, Q, 4) centred boxes. `_aux` terms sum all but the last of the S.

    Each object trains `matches` queries (Jia et al., 2023). Where that is several, a softmax learns the IoU of each
    one's box, so that NMS keeps the best.
    """
    matcher = Matcher(torch.neg, 1.0, matches) if scoring == "softmax" else Matcher(rounds=matches)
    pairs = Pairs.of(matcher.match(class_scores(logits.detach(), scoring), boxes, objects), objects)
    paired_boxes = boxes[pairs.queries]
    l1, giou = (errors.view(len(boxes), -1).sum(dim=1) for errors in box_errors(paired_boxes, pairs.boxes))
    count, counted = l1.new_full((), matches * len(objects.classes)), objects.counted(boxes, pairs)
    match scoring:
        case "softmax" if matches == 1:
            classes = _cross_entropy(logits, pairs, torch.ones_like(paired_boxes[:, 0]), counted)
        case "softmax":
            graded = _cross_entropy(logits, pairs, box_quality(paired_boxes, pairs.boxes), counted)
            classes = Loss(_GRADED_WEIGHT * graded.total, graded.count)
        case "focal":
            truth = torch.zeros_like(logits).index_put_((*pairs.queries, pairs.classes), logits.new_ones(()))
            classes = Loss(_FOCAL * sum_over_queries(sigmoid_focal_loss(logits, truth), counted), count)
        case "varifocal":
            classes = Loss(varifocal(logits, pairs, box_quality(paired_boxes, pairs.boxes), counted), count)
    terms = {"class": classes, "l1": Loss(L1_WEIGHT * l1, count), "giou": Loss(GIOU_WEIGHT * giou, count)}
    last = {name: Loss(term.total[-1], term.count) for name, term in terms.items()}
    return last | {f"{name}_aux": Loss(term.total[:-1].sum(), term.count) for name, term in terms.items()}


def _cross_entropy(logits: Tensor, pairs: Pairs, chances: Tensor, counted: Tensor | None) -> Loss:
    """(S,) totals of a weighted mean over queries, in which an unpaired one counts for a tenth.

    Paired queries should give their classes these (P,) chances, and the rest to no object. A class that is not
    `counted` is as right an answer as no object (Zhao et al., 2020).
    """
    truth = torch.zeros_like(logits).index_put_((*pairs.queries, pairs.classes), chances)
    truth[..., -1] = 1 - truth.sum(dim=-1)
    weights = logits.new_full(logits.shape[:3], _NO_OBJECT).index_put_(pairs.queries, logits.new_ones(()))
    log_chances = logits.log_softmax(dim=-1)
    if counted is not None:
        unlabelled = log_chances[..., :-1].masked_fill(counted > 0, -torch.inf)
        nothing = torch.cat([unlabelled, log_chances[..., -1:]], dim=-1).logsumexp(dim=-1, keepdim=True)
        log_chances, counted = torch.cat([log_chances[..., :-1], nothing], dim=-1), counted.amax(dim=-1, keepdim=True)
    return Loss(sum_over_queries(weights[..., None] * -truth * log_chances, counted), weights[-1].sum())
