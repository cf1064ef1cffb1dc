"""Runs an export beside its source, and refuses it unless they agree."""

from collections.abc import Sequence
from itertools import cycle, islice
from typing import Any, NamedTuple

import numpy as np
from scipy.special import logit

from foveal.core.errors import FovealError
from foveal.core.instances import Instances
from foveal.core.messages import counted
from foveal.core.preprocessing import Preparation
from foveal.geometry.arrays import Bools, Floats, Pixels
from foveal.geometry.boxes import box_ious
from foveal.geometry.soft_masks import SoftMask
from foveal.inference.runner import USUAL_LIMIT, Runner
from foveal.metrics.detection import Metrics

_SUREST = 90
"""Of each image: short of the hundred at which a segmenter stops, where rounding decides which is the last."""
_BATCHES = (1, 2, 3, 4, 3, 2, 1)
PROBES = sum(_BATCHES)
_NOISE = 3
_NOTHING_WRITTEN = "Nothing was written."


class Tolerance(NamedTuple):
    """An object agrees if the other model finds one of its class that is this like it."""

    box_iou: float
    score_logit: float
    mask_iou: float
    share: float
    """Of objects that must agree."""
    only_reported: bool
    """Whether objects below the model's threshold are left out."""
    remedy: str


EXACT = Tolerance(0.995, 0.005, 0.99, 0.99, only_reported=False, remedy="Try the other format, or a newer runtime.")
QUANTISED = Tolerance(0.5, 1.0, 0.5, 0.9, only_reported=True, remedy="Export without --int8, or train for longer.")


def require_agreement(
    source: Runner, export: Runner, images: Sequence[Pixels], tolerance: Tolerance, threshold: float
) -> dict[str, Any]:
    """How many objects were compared, the share of them that agree, and the limits."""
    least, size = threshold if tolerance.only_reported else 0, source.preparation.size
    verdicts = [
        np.concatenate([_has_twin(_surest(one, least), other, tolerance, size) for one, other in (pair, pair[::-1])])
        for batch in _batches(images, source.preparation)
        for pair in zip(source.run(batch, 0, USUAL_LIMIT), export.run(batch, 0, USUAL_LIMIT), strict=True)
    ]
    # The worst image is left out: where two candidates all but tie, rounding can change all that follows from them.
    agreed = np.concatenate(sorted(verdicts, key=lambda image: int((~image).sum()))[:-1])
    share = float(agreed.mean()) if len(agreed) else 0.0
    if share < tolerance.share:
        cause = (
            f"the export differs from its source: {share:.1%} of {counted(len(agreed), 'object')} agree, to a box IoU "
            f"of {tolerance.box_iou} and {tolerance.score_logit} in the score's logit, and {tolerance.share:.0%} must"
        )
        raise FovealError(cause, f"{_NOTHING_WRITTEN} {tolerance.remedy}")
    limits = {name: getattr(tolerance, name) for name in ("box_iou", "score_logit", "mask_iou", "share")}
    return {"objects": len(agreed), "share": share, "tolerance": limits}


def require_same_ap(source: Metrics, exported: Metrics, allowed_drop: float) -> None:
    for part, name in (("bbox", "AP"), ("segm", "mask AP")):
        before, after = (metrics.get(part, {}).get("AP") or 0.0 for metrics in (source, exported))
        if before - after > allowed_drop:
            cause = f"the export's {name} falls from {before:.3f} to {after:.3f}, by more than {allowed_drop}"
            raise FovealError(cause, f"{_NOTHING_WRITTEN} To accept the fall, raise --max-drop.")


def _batches(images: Sequence[Pixels], preparation: Preparation) -> list[Pixels]:
    """Of several sizes, and with faint noise, because the candidates of a flat region would tie exactly."""
    prepared = np.stack([preparation.prepare(image) for image in islice(cycle(images), PROBES)])
    noisy = prepared + np.random.default_rng(0).integers(-_NOISE, _NOISE + 1, prepared.shape, np.int8)
    return np.split(noisy.clip(0, 255).astype(np.uint8), np.cumsum(_BATCHES)[:-1])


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
