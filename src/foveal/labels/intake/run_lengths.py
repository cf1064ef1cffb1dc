"""Run-length masks from label files, checked before any decoder trusts them."""

from collections.abc import Sequence

import numpy as np

from foveal.geometry.arrays import Bools
from foveal.geometry.masks import Patch, Rle, expand_runs


def checked_rle(counts: str | Sequence[int], height: int, width: int) -> Rle | None:
    """COCO's compressed or plain counts, or None unless they cover the image exactly."""
    runs = expand_runs(counts) if isinstance(counts, str) else np.array(counts, float)
    if runs is None or not runs.size or runs.min() < 0 or runs.max() > height * width or runs.sum() != height * width:
        return None
    if isinstance(counts, str):
        return Rle(height, width, counts)
    return Rle.from_runs(counts, height, width)


def placed_rle(patch: Bools, left: int, top: int, height: int, width: int) -> Rle:
    """A mask that is given as a patch and its corner. What lies outside the image is cut off."""
    inside = patch[max(-top, 0) : max(height - top, 0), max(-left, 0) : max(width - left, 0)]
    return Patch(max(left, 0), max(top, 0), inside).to_rle(height, width)
