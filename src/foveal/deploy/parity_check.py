"""The parity check: runs an export beside its source, and refuses it unless they agree."""

from collections.abc import Sequence
from itertools import cycle, islice
from typing import Any, NamedTuple

import numpy as np
from scipy.special import logit

from foveal.core.errors import FovealError
from foveal.core.instances import Instances
from foveal.core.messages import counted
from foveal.core.preprocessing import Preparation
from foveal.core.thresholds import Thresholds
from foveal.geometry import GEOMETRIES, Geometry
from foveal.geometry.arrays import Bools, Column, Floats, Pixels
from foveal.geometry.boxes import box_ious
from foveal.inference.runner import USUAL_LIMIT, Runner
from foveal.metrics.detection import Metrics

_TOP_K = 90
"""Of each image: short of the hundred at which a segmenter stops, where rounding decides which is the last."""
_BATCHES = (1, 2, 3, 4, 3, 2, 1)
PROBES = sum(_BATCHES)
_NOISE = 3
_NOTHING_WRITTEN = "Nothing was written."


class Tolerance(NamedTuple):
    """An object agrees if the other model finds one of its class within these limits."""

    box_iou: float
    score_logit: float
    mask_iou: float
    """And the similarity of any other geometry that a head gives."""
    share: float
    """Of objects that must agree."""
    only_reported: bool
    """Whether objects below the model's thresholds are left out."""
    remedy: str


EXACT = Tolerance(0.995, 0.005, 0.99, 0.99, only_reported=False, remedy="Try another format, or a newer runtime.")
QUANTISED = Tolerance(0.5, 1.0, 0.5, 0.9, only_reported=True, remedy="Export without --int8, or train for longer.")


def require_agreement(
    source: Runner, export: Runner, images: Sequence[Pixels], tolerance: Tolerance, thresholds: Thresholds
) -> dict[str, Any]:
    """How many objects were compared, the share of them that agree, and the limits."""
    least, size = thresholds if tolerance.only_reported else Thresholds(0), source.preparation.size
    verdicts = [
        np.concatenate([_has_match(_top_k(one, least), other, tolerance, size) for one, other in (pair, pair[::-1])])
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


def require_same_ap(source: Metrics, exported: Metrics, limit: float) -> None:
    for geometry in GEOMETRIES:
        before, after = (metrics.get(geometry.metric_key, {}).get("AP") or 0.0 for metrics in (source, exported))
        if before - after > limit:
            cause = f"the export's {geometry.noun} AP falls from {before:.3f} to {after:.3f}, by more than {limit}"
            raise FovealError(cause, f"{_NOTHING_WRITTEN} To accept the fall, raise --max-drop.")


def _batches(images: Sequence[Pixels], preparation: Preparation) -> list[Pixels]:
    """Of several sizes, and with faint noise, because the candidates of a flat region would tie exactly."""
    prepared = np.stack([preparation.prepare(image) for image in islice(cycle(images), PROBES)])
    noisy = prepared + np.random.default_rng(0).integers(-_NOISE, _NOISE + 1, prepared.shape, np.int8)
    return np.split(noisy.clip(0, 255).astype(np.uint8), np.cumsum(_BATCHES)[:-1])


def _top_k(objects: Instances, least: Thresholds) -> Instances:
    """Never none of them, so that a model with no confident detection is still compared."""
    reported = objects[least.reached_by(objects)]
    return reported[:_TOP_K] if len(reported) else objects[:1]


def _has_match(objects: Instances, others: Instances, tolerance: Tolerance, size: tuple[int, int]) -> Bools:
    alike = (
        (objects.classes[:, None] == others.classes)
        & (box_ious(objects.boxes, others.boxes) >= tolerance.box_iou)
        & (np.abs(_logits(objects)[:, None] - _logits(others)) <= tolerance.score_logit)
    )
    for geometry in objects.geometries[1:]:
        for row, column in np.argwhere(alike):
            pair = objects.column(geometry)[[row]], others.column(geometry)[[column]]
            alike[row, column] = _agree(geometry, *pair, tolerance.mask_iou, size)
    return np.asarray(alike.any(axis=1))


def _logits(objects: Instances) -> Floats:
    """Clipped where fp32, or a runtime's fast sigmoid, can no longer tell scores apart."""
    return np.asarray(logit(objects.confidence.clip(1e-4, 1 - 1e-4)))


def _agree(geometry: Geometry, one: Column, other: Column, least: float, size: tuple[int, int]) -> bool:
    """Of columns with one entry. An outline may always differ by one pixel, as that alone would fail a small one."""
    similarity = geometry.similarity(one, other, size, np.zeros(1, bool)).item()
    if similarity >= least or not geometry.outlines:
        return bool(similarity >= least)
    union = (geometry.areas(one, size) + geometry.areas(other, size)).item() / (1 + similarity)
    return bool((least - similarity) * union <= 1)
