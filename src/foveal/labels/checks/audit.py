"""The checks that are too slow or too specific for every read."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from foveal.core.cores import usable_cores
from foveal.core.decoding import Decoding
from foveal.core.errors import InputError
from foveal.core.messages import progress_of
from foveal.labels.checks.duplicates import find_duplicates
from foveal.labels.checks.keypoints import check_mirror_pairs
from foveal.labels.checks.shared_clips import check_frame_numbers, check_scenes
from foveal.labels.checks.sizes import check_object_sizes, check_tiny_boxes
from foveal.labels.dataset import Dataset
from foveal.labels.findings import Code, Finding
from foveal.labels.splitting.similarity import thumbnail
from foveal.media.images import read_image

_PIXELS_DECODED_AT_ONCE = 200_000_000


def audit(dataset: Dataset, size: int) -> Iterator[Finding]:
    """`size` is the longer side of the model's input."""
    if "val" not in dataset.splits and Code.NO_VALIDATION.slug not in {finding.code for finding in dataset.findings}:
        yield Code.NO_VALIDATION.at(None, f"the set has only {' and '.join(map(repr, dataset.splits))}")
    yield from check_object_sizes(list(dataset.splits.values()), size)
    yield from check_tiny_boxes(list(dataset.splits.values()))
    yield from check_mirror_pairs(dataset)
    yield from _check_pixels(dataset)


def _check_pixels(dataset: Dataset) -> Iterator[Finding]:
    broken = {finding.file for finding in dataset.findings if finding.code == Code.IMAGE_BROKEN.slug}
    listed = [(split.path(index), name) for name, split in dataset.splits.items() for index in range(len(split))]
    present = [(path, name) for path, name in listed if path.as_posix() not in broken and os.path.isfile(path)]  # noqa: PTH113
    decoding = next(iter(dataset.splits.values())).decoding
    largest = max(int(split.sizes.prod(axis=1).max(initial=1)) for split in dataset.splits.values())
    with ThreadPoolExecutor(max(1, min(usable_cores(), 16, _PIXELS_DECODED_AT_ONCE // largest))) as pool:
        pending = pool.map(lambda entry: _try_thumbnail(entry[0], decoding), present)
        try:
            results = [next(pending) for _ in progress_of(present, "Decoding images")]
        finally:
            pool.shutdown(cancel_futures=True)
    yield from (result for result in results if isinstance(result, Finding))
    decoded = [(*entry, own) for entry, own in zip(present, results, strict=True) if not isinstance(own, Finding)]
    if not decoded:
        return
    paths, splits, thumbnails = zip(*decoded, strict=True)
    pictures, homes = np.stack(thumbnails), np.array(splits)
    yield from find_duplicates(paths, splits, pictures)
    for name in (name for name in ("val", "test") if name in splits and "train" in splits):
        by_number = list(check_frame_numbers(dataset.splits["train"], dataset.splits[name], name))
        yield from by_number or check_scenes(pictures[homes == "train"], pictures[homes == name], name)


def _try_thumbnail(path: Path, decoding: Decoding) -> NDArray[np.uint8] | Finding:
    try:
        return thumbnail(read_image(path, decoding))
    except InputError as error:
        return Code.IMAGE_BROKEN.at(path, error.cause)
