"""Runs an export beside its source, and measures how far they agree."""

from collections.abc import Sequence
from itertools import cycle, islice
from typing import NamedTuple

import numpy as np
from scipy.special import logit

from foveal.core.arrays import Bools, Floats, Pixels
from foveal.core.boxes import box_ious
from foveal.core.instances import Instances
from foveal.core.soft_masks import SoftMask
from foveal.inference.runner import Runner

_SUREST = 90
"""Of each image: short of the hundred at which a segmenter stops, where rounding decides which is the last."""
_BATCHES = (1, 2, 3, 4, 3, 2, 1)
PROBES = sum(_BATCHES)
_NOISE = 3


class Tolerance(NamedTuple):
    """An object agrees if the other model finds one of its class that is this like it."""

    box_iou: float
    score_logit: float
    mask_iou: float
    share: float
    """Of objects that must agree."""
    only_reported: bool
    """Whether objects below the model's threshold are left out."""

    def __str__(self) -> str:
        return f"box IoU {self.box_iou}, score within {self.score_logit} as a logit, mask IoU {self.mask_iou}"


EXACT = Tolerance(box_iou=0.995, score_logit=0.005, mask_iou=0.99, share=0.99, only_reported=False)
QUANTISED = Tolerance(box_iou=0.5, score_logit=1.0, mask_iou=0.5, share=0.9, only_reported=True)


class Agreement(NamedTuple):
    objects: int
    share: float


def agreement(
    source: Runner, export: Runner, images: Sequence[Pixels], tolerance: Tolerance, threshold: float
) -> Agreement:
    """Over each model's surest objects in the images, which go through in batches of several sizes.

    The worst image is left out: where two candidates all but tie, rounding can change all that follows from them.
    """
    prepared = np.stack([source.preparation.prepare(image) for image in islice(cycle(images), PROBES)])
    # Faint noise, because the candidates of a flat region tie exactly.
    noisy = prepared + np.random.default_rng(0).integers(-_NOISE, _NOISE + 1, prepared.shape, np.int8)
    batches = np.split(noisy.clip(0, 255).astype(np.uint8), np.cumsum(_BATCHES)[:-1])
    least, verdicts = threshold if tolerance.only_reported else 0, []
    for batch in batches:
        for first, second in zip(source.run(batch, 0), export.run(batch, 0), strict=True):
            pairs = (first, second), (second, first)
            size = source.preparation.size
            verdicts.append(
                np.concatenate([_has_twin(_surest(one, least), other, tolerance, size) for one, other in pairs])
            )
    agreed = np.concatenate(sorted(verdicts, key=lambda image: int((~image).sum()))[:-1])
    return Agreement(len(agreed), float(agreed.mean()) if len(agreed) else 0.0)


def _surest(objects: Instances, least: float) -> Instances:
    """Never none of them, so that a model that is sure of nothing is still compared."""
    assert objects.scores is not None
    return objects[: int(np.clip((objects.scores >= least).sum(), 1, _SUREST))]


def _has_twin(objects: Instances, others: Instances, tolerance: Tolerance, size: tuple[int, int]) -> Bools:
    alike = (
        (objects.classes[:, None] == others.classes)
        & (box_ious(objects.boxes, others.boxes) >= tolerance.box_iou)
        & (np.abs(_logits(objects)[:, None] - _logits(others)) <= tolerance.score_logit)
    )
    if objects.masks is not None and others.masks is not None:
        for row, column in np.argwhere(alike):
            alike[row, column] = _masks_agree(objects.masks[row], others.masks[column], tolerance.mask_iou, size)
    return np.asarray(alike.any(axis=1))


def _logits(objects: Instances) -> Floats:
    """Clipped where fp32, or a runtime's fast sigmoid, can no longer tell scores apart."""
    assert objects.scores is not None
    return np.asarray(logit(objects.scores.clip(1e-4, 1 - 1e-4)))


def _masks_agree(first: SoftMask, second: SoftMask, least_iou: float, size: tuple[int, int]) -> bool:
    """One pixel may always differ, as that alone would fail a small mask."""
    one, other = (mask.to_rle(*size).to_bitmap() for mask in (first, second))
    return bool((one & other).sum() + 1 >= least_iou * (one | other).sum())
