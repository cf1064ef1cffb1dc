"""The losses that DETR and its descendants were published with, for all of a batch's S predictions at once."""

import torch
import torch.nn.functional as F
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
_SOFTMAX_MATCHER = Matcher(class_cost=torch.neg, class_weight=1.0)


def class_scores(logits: Tensor, scoring: Scoring) -> Tensor:
    """(..., K), without a softmax's last class."""
    return logits.softmax(dim=-1)[..., :-1] if scoring == "softmax" else logits.sigmoid()


def set_losses(logits: Tensor, boxes: Tensor, objects: Objects, scoring: Scoring) -> dict[str, Loss]:
    """From (S, B, Q, K) logits and (S, B, Q, 4) centred boxes. `_aux` terms sum all but the last of the S."""
    matcher = _SOFTMAX_MATCHER if scoring == "softmax" else Matcher()
    pairs = Pairs.of(matcher.match(class_scores(logits.detach(), scoring), boxes, objects), objects)
    paired_boxes = boxes[pairs.queries]
    l1, giou = (errors.view(len(boxes), -1).sum(dim=1) for errors in box_errors(paired_boxes, pairs.boxes))
    count, counted = l1.new_full((), len(objects.classes)), objects.counted(boxes, pairs)
    match scoring:
        case "softmax":
            classes = _cross_entropy(logits, pairs, counted)
        case "focal":
            truth = torch.zeros_like(logits).index_put_((*pairs.queries, pairs.classes), logits.new_ones(()))
            classes = Loss(_FOCAL * sum_over_queries(sigmoid_focal_loss(logits, truth), counted), count)
        case "varifocal":
            classes = Loss(varifocal(logits, pairs, box_quality(paired_boxes, pairs.boxes), counted), count)
    terms = {"class": classes, "l1": Loss(L1_WEIGHT * l1, count), "giou": Loss(GIOU_WEIGHT * giou, count)}
    last = {name: Loss(term.total[-1], term.count) for name, term in terms.items()}
    return last | {f"{name}_aux": Loss(term.total[:-1].sum(), term.count) for name, term in terms.items()}


def _cross_entropy(logits: Tensor, pairs: Pairs, counted: Tensor | None) -> Loss:
    """(S,) totals of a weighted mean over queries, in which one with no object counts for a tenth."""
    no_object = logits.shape[3] - 1
    truth = pairs.classes.new_full(logits.shape[:3], no_object).index_put_(pairs.queries, pairs.classes)
    weights = torch.where(truth == no_object, _NO_OBJECT, 1.0)
    entropy = F.cross_entropy(logits.flatten(0, 2), truth.flatten(), reduction="none").view_as(truth)
    return Loss(sum_over_queries((weights * entropy)[..., None], counted), weights[-1].sum())
