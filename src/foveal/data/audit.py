"""The counts that `check` reports, and the checks that are too slow or too specific for every read."""

import math
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec
import numpy as np
from numpy.typing import NDArray

from foveal.core.arrays import Floats
from foveal.core.boxes import box_sides
from foveal.core.errors import InputError
from foveal.core.images import Decoding, read_image
from foveal.core.messages import counted, progress_of
from foveal.data.dataset import Dataset, Split
from foveal.data.duplicates import find_duplicates, thumbnail
from foveal.data.findings import Code, Finding

# The finest feature map of most detectors has a cell for every 8 pixels.
_LEAST_SIDE = 8
_TOLERATED_SHARE = 0.05
_SIZE_LIMITS = (32**2, 96**2)
_PIXELS_DECODED_AT_ONCE = 200_000_000


class SplitSummary(msgspec.Struct, frozen=True):
    images: int
    objects: int
    """Crowds included."""
    masks: int
    classes: dict[str, int]
    sizes: dict[str, int]
    """How many objects are `small`, `medium` and `large` by COCO's limits, where the image's size is known."""
    sequences: int
    tracks: int


def summarise_split(split: Split) -> SplitSummary:
    counts = np.bincount(split.classes, minlength=len(split.class_map)).tolist()
    # Without an image, pixels are still pixels; only fractions have no size.
    measured = (split.sizes[split.owners, 0] > 0) | (split.boxes.max(axis=1, initial=0) > 1)
    sizes = np.bincount(np.digitize(split.areas[measured], _SIZE_LIMITS), minlength=3).tolist()
    tracks = 0
    if split.track_ids is not None:
        sequences = 0 * split.owners if split.sequence_indices is None else split.sequence_indices[split.owners]
        tracks = len(np.unique(np.stack([sequences, split.track_ids], axis=1)[split.track_ids >= 0], axis=0))
    return SplitSummary(
        images=len(split),
        objects=len(split.boxes),
        masks=int(split.masks.present.sum()) if split.masks else 0,
        classes=dict(zip(split.class_map.names, counts, strict=True)),
        sizes=dict(zip(("small", "medium", "large"), sizes, strict=True)),
        sequences=len(split.sequences),
        tracks=tracks,
    )


def audit(dataset: Dataset, size: int) -> Iterator[Finding]:
    """`size` is the longer side of the model's input."""
    if "val" not in dataset.splits and Code.NO_VALIDATION.slug not in {finding.code for finding in dataset.findings}:
        yield Code.NO_VALIDATION.at(None, f"the set has only {' and '.join(map(repr, dataset.splits))}")
    yield from _check_object_sizes(dataset, size)
    yield from _check_pixels(dataset)


def _shorter_sides(split: Split) -> Floats:
    """Each object's, as a share of its image's longer side."""
    longer = split.sizes.max(axis=1)[split.owners]
    counted_here = (longer > 0) & ~split.crowd
    return np.asarray(box_sides(split.boxes).min(axis=1)[counted_here] / longer[counted_here], np.float64)


def _check_object_sizes(dataset: Dataset, size: int) -> Iterator[Finding]:
    shares = np.concatenate([_shorter_sides(split) for split in dataset.splits.values()])
    small = int((shares * size < _LEAST_SIDE).sum())
    if small > _TOLERATED_SHARE * len(shares):
        enough = 32 * math.ceil(_LEAST_SIDE / np.quantile(shares, _TOLERATED_SHARE, method="higher") / 32)
        advice = f"At --size {enough}, 95% would be large enough"
        if enough > max(split.sizes.max() for split in dataset.splits.values()) + 32:
            advice += ", but that is more than the images have: they are small in the images themselves"
        elif enough > 1280:
            advice += "; cutting the images into tiles costs less"
        message = f"{small:,} of {counted(len(shares), 'object')} ({small / len(shares):.0%})"
        yield Code.OBJECTS_TOO_SMALL.at(None, f"{message} are under {_LEAST_SIDE} px across at --size {size}. {advice}")


def _check_pixels(dataset: Dataset) -> Iterator[Finding]:
    broken = {finding.file for finding in dataset.findings if finding.code == Code.IMAGE_BROKEN.slug}
    listed = [(split.path(index), name) for name, split in dataset.splits.items() for index in range(len(split))]
    present = [(path, name) for path, name in listed if path.as_posix() not in broken and os.path.isfile(path)]  # noqa: PTH113
    decoding = next(iter(dataset.splits.values())).decoding
    largest = max(int(split.sizes.prod(axis=1).max(initial=1)) for split in dataset.splits.values())
    with ThreadPoolExecutor(max(1, min(os.cpu_count() or 1, 16, _PIXELS_DECODED_AT_ONCE // largest))) as pool:
        pending = pool.map(lambda entry: _try_thumbnail(entry[0], decoding), present)
        try:
            results = [next(pending) for _ in progress_of(present, "Decoding images")]
        finally:
            pool.shutdown(cancel_futures=True)
    yield from (result for result in results if isinstance(result, Finding))
    if decoded := [
        (*entry, result) for entry, result in zip(present, results, strict=True) if not isinstance(result, Finding)
    ]:
        paths, splits, thumbnails = zip(*decoded, strict=True)
        yield from find_duplicates(paths, splits, np.stack(thumbnails))


def _try_thumbnail(path: Path, decoding: Decoding) -> NDArray[np.uint8] | Finding:
    try:
        return thumbnail(read_image(path, decoding))
    except InputError as error:
        return Code.IMAGE_BROKEN.at(path, error.cause)
