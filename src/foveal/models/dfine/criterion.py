"""D-FINE's losses, for all of a batch's S predictions at once."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from foveal.geometry.arrays import Ints
from foveal.models.detector import Loss
from foveal.models.dfine.decoder import EdgeBins, Predictions
from foveal.models.dfine.masks import MASK_TERMS, MaskCriterion
from foveal.models.dfine.settings import ClassLoss
from foveal.models.queries.boxes import GIOU_WEIGHT, L1_WEIGHT, box_errors
from foveal.models.queries.class_losses import box_quality, matchability_aware, varifocal
from foveal.models.queries.matching import UNPAIRED, Matcher, Objects, Pairs

_CLASS_LOSSES = {"vfl": varifocal, "mal": matchability_aware}
_FGL, _DDF = 0.15, 1.5
_TEMPERATURE = 5.0


def pool(pairings: Ints) -> Ints:
    """(S, B, Q) to (B, Q): each query keeps the object that it had most often, and of equals the latest."""
    latest_first = pairings[::-1]
    votes = (latest_first[:, None] == latest_first).sum(axis=0) * (latest_first != UNPAIRED)
    return np.take_along_axis(latest_first, votes.argmax(axis=0)[None], axis=0).squeeze(0)


def fine_grained(edges: Tensor, below: Tensor, upper_share: Tensor, quality: Tensor) -> Tensor:
    """(L,) cross entropies of (L, P, 4, BINS) logits with the two bins around each true edge, by (L, P) quality."""
    around = torch.stack([below, below + 1], dim=2).expand(len(edges), -1, -1, -1)
    lower, upper = edges.log_softmax(dim=3).gather(3, around).unbind(3)
    return -(torch.lerp(lower, upper, upper_share).sum(dim=2) * quality).sum(dim=1)


def distillation(
    predictions: Predictions, pairs: Pairs, quality: Tensor, paired_share: float, counted: Tensor | None = None
) -> Tensor:
    """(L - 1,) mean divergences of the earlier layers' edges from the last's, given their (L - 1, P) quality.

    The means over paired and other queries are taken apart, and the first gets `paired_share` of the result.
    `counted` is a (B, Q) weight for the others.
    """
    students = (predictions.edges[:-1] / _TEMPERATURE).log_softmax(dim=4)
    teacher = (predictions.edges[-1].detach() / _TEMPERATURE).log_softmax(dim=3)
    divergence = _TEMPERATURE**2 * (teacher.exp() * (teacher - students)).sum(dim=4).mean(dim=3)
    confidence = predictions.logits[-1].detach().amax(dim=2).sigmoid()
    confidence = confidence.index_put(pairs.queries, confidence.new_zeros(()))
    confidence = confidence if counted is None else confidence * counted
    paired_count = len(pairs.classes)
    paired = (pairs.take(divergence) * quality).sum(dim=1) / max(1, paired_count)
    others = (divergence * confidence).sum(dim=(1, 2)) / max(1, confidence.numel() - paired_count)
    return paired_share * paired + (1 - paired_share) * others


@dataclass(frozen=True)
class Criterion:
    """Terms are the last layer's, with `_aux` for the sum over earlier predictions and `_dn` for denoising's."""

    bins: EdgeBins
    class_loss: ClassLoss

    def term_names(self, denoising: bool, masks: bool = False) -> list[str]:
        last = [self.class_loss, "l1", "giou", "fgl", *(MASK_TERMS if masks else ())]
        suffixes = ["aux", "dn"] if denoising else ["aux"]
        return last + [f"{name}_{suffix}" for suffix in suffixes for name in (*last, "ddf")]

    def __call__(
        self,
        predictions: Predictions,
        objects: Objects,
        denoised: tuple[Predictions, Ints] | None,
        masks: MaskCriterion | None = None,
    ) -> dict[str, Loss]:
        """`denoised` holds the predictions of the denoising slots, and their (B, slots) pairing."""
        mask_costs = None if masks is None else masks.costs()
        pairings = Matcher().match(predictions.logits.detach().sigmoid(), predictions.boxes, objects, mask_costs)
        pooled = pool(pairings)
        paired = int((pooled != UNPAIRED).sum())
        paired_share = math.sqrt(paired) / (math.sqrt(paired) + math.sqrt(pooled.size - paired))
        terms = self._terms(predictions, objects, pairings, pooled, paired_share, len(objects.classes))
        losses = {name: Loss(term.total[-1], term.count) for name, term in terms.items() if name != "ddf"}
        for name, term in terms.items():
            losses[f"{name}_aux"] = Loss((term.total if name == "ddf" else term.total[:-1]).sum(), term.count)
        if denoised is not None:
            slots, fixed = denoised
            everywhere = np.broadcast_to(fixed, slots.boxes.shape[:3])
            terms = self._terms(slots, objects, everywhere, fixed, paired_share, int((fixed != UNPAIRED).sum()))
            losses |= {f"{name}_dn": Loss(term.total.sum(), term.count) for name, term in terms.items()}
        if masks is not None:
            losses |= masks.losses(pairings[-len(predictions.edges) :], denoised and denoised[1])
        return losses

    def _terms(
        self, predictions: Predictions, objects: Objects, pairings: Ints, pooled: Ints, paired_share: float, count: int
    ) -> dict[str, Loss]:
        """A total for each prediction that has the term. Classes learn from `pairings`, and boxes from `pooled`."""
        own, shared = Pairs.of(pairings, objects), Pairs.of(pooled, objects)
        own_quality = box_quality(predictions.boxes[own.queries], own.boxes)
        counted = objects.counted(predictions.boxes, own)
        classes = _CLASS_LOSSES[self.class_loss](predictions.logits, own, own_quality, counted)
        boxes = shared.take(predictions.boxes)
        l1, giou = box_errors(boxes, shared.boxes)
        quality = box_quality(boxes[-len(predictions.edges) :], shared.boxes)
        below, upper_share = self.bins.targets(predictions.base[shared.queries], shared.boxes)
        fgl = fine_grained(shared.take(predictions.edges), below, upper_share, quality)
        distilled = None if counted is None else counted[-1].amax(dim=2)
        ddf = distillation(predictions, shared, quality[:-1], paired_share, distilled)
        pair_count, images = l1.new_full((), len(shared.classes)), len(objects.counts)
        return {
            self.class_loss: Loss(classes, l1.new_full((), count)),
            "l1": Loss(L1_WEIGHT * l1.sum(dim=1), pair_count),
            "giou": Loss(GIOU_WEIGHT * giou.sum(dim=1), pair_count),
            "fgl": Loss(_FGL * fgl, pair_count),
            "ddf": Loss(_DDF * images * ddf, l1.new_full((), images)),
        }
