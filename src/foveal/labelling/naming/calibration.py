"""Thresholds with no labels to go by.

OWL-ViT ranks boxes well, but the scale of its scores depends on the name and on the kind of image: a clear "vehicle"
may score 0.1 where a clear "license plate" scores 0.5. So a class is measured against its own best boxes, and trusted
only if those outscore the best boxes of things that are not there.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import logit

from foveal.core.instances import Instances
from foveal.geometry.arrays import Floats, Ints
from foveal.geometry.boxes import box_areas, box_intersections, box_ious
from foveal.labelling.naming.candidates import Candidates, survivors

DECOYS = (
    *("accordion", "anvil", "artichoke", "bagpipe", "cactus", "canoe", "chandelier", "croissant", "dumbbell", "easel"),
    *("flamingo", "gondola", "hammock", "harp", "hedgehog", "igloo", "jellyfish", "kangaroo", "lighthouse", "lobster"),
    *("microscope", "parachute", "pineapple", "pretzel", "saxophone", "scarecrow", "snowman", "stapler"),
    *("stethoscope", "typewriter", "walrus", "windmill"),
)
"""Things that few sets show. Should a set show one or two, the quantile passes over them."""
_DECOY_QUANTILE, _LEAST_PEAK = 0.9, 0.03
_THRESHOLD, _EXEMPLARY = 0.25, 0.5
"""Shares of a class's peak."""
_DOUBTFUL = 0.5
"""From this share of its threshold, a box is neither an object nor background."""
_FEEDBACK = 20.0
"""The logits that a box gains for each unit of its embedding along the exemplars' direction."""
_DUPLICATE_IOU, _NESTED, _SHARED_IOU = 0.4, 0.9, 0.8


def peaks(found: Sequence[Candidates], class_count: int) -> Floats:
    """(K,) what a clear object of each class scores."""
    best = np.zeros((len(found), class_count))
    for row, image in zip(best, found, strict=True):
        np.maximum.at(row, np.array(image.classes, np.int64), image.scores)
    return _peaks_of(best)


def chance_peak(found: Sequence[Candidates]) -> float:
    """The peak that a name must pass to be trusted."""
    decoys = _peaks_of(np.array([image.decoys for image in found]))
    return max(_LEAST_PEAK, float(np.quantile(decoys, _DECOY_QUANTILE)))


def _peaks_of(best: Floats) -> Floats:
    """The mean of (I, K) best scores in each image, weighted by their squares.

    Unlike a plain mean it holds for a rare class, and unlike a maximum it settles as the images grow in number.
    """
    means: Floats = (best**3).sum(axis=0) / (best**2).sum(axis=0).clip(min=1e-12)
    return means


def thresholds_for(class_peaks: Floats, chance: float) -> Floats:
    """(K,) infinite for a class that is not trusted."""
    return np.where(class_peaks > chance, (_THRESHOLD * class_peaks).round(4), np.inf)


def reranked(found: Sequence[Candidates], class_peaks: Floats) -> list[Instances]:
    """Each class's scores, dealt out again in favour of the boxes that look like its best ones in any image.

    This is pseudo-relevance feedback (Rocchio, 1971). The scores keep their distribution, so the thresholds hold.
    """
    per_image = [image.objects() for image in found]
    sums = np.zeros((len(class_peaks), len(found[0].vectors()[0])))
    for image, objects in zip(found, per_image, strict=True):
        background, embeddings = image.vectors()
        best = objects.confidence >= _EXEMPLARY * class_peaks[objects.classes]
        np.add.at(sums, objects.classes[best], embeddings[best] - background)
    directions = sums / np.linalg.norm(sums, axis=1, keepdims=True).clip(min=1e-12)
    likeness = np.concatenate([(image.vectors()[1] * directions[image.classes]).sum(axis=1) for image in found])

    joined = Instances.concatenate(per_image)
    ranks, scores = logit(joined.confidence) + _FEEDBACK * likeness, joined.confidence.copy()
    scores[np.lexsort([ranks, joined.classes])] = scores[np.lexsort([scores, joined.classes])]
    parts = np.split(scores, np.cumsum([len(objects) for objects in per_image])[:-1])
    return [objects.replace(scores=part) for objects, part in zip(per_image, parts, strict=True)]


def as_labels(candidates: Instances, thresholds: Floats) -> Instances:
    """Objects and ignore regions. A box gives way to a better one of its class that overlaps it much, or holds it.

    Classes do not compete for a box: their scores are on different scales, and the wrong one would often win.
    """
    kept = candidates[candidates.confidence >= _DOUBTFUL * thresholds[candidates.classes]]
    boxes = kept.boxes
    nested = box_intersections(boxes, boxes) >= _NESTED * box_areas(boxes)[:, None]
    clashes = (kept.classes[:, None] == kept.classes) & (nested | (box_ious(boxes, boxes) >= _DUPLICATE_IOU))
    kept = kept[survivors(kept.confidence, clashes)]
    return kept.replace(crowd=kept.confidence < thresholds[kept.classes])


def shared_boxes(labels: Sequence[Instances], class_count: int) -> Ints:
    """(K, K) how many objects of each class have the box of an object of another. The diagonal counts them all."""
    counts = np.zeros((class_count, class_count), np.int64)
    for objects in map(Instances.without_crowds, labels):
        rows, columns = np.nonzero(box_ious(objects.boxes, objects.boxes) >= _SHARED_IOU)
        np.add.at(counts, (objects.classes[rows], objects.classes[columns]), 1)
    return counts
