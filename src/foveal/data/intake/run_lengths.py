"""Run-length masks from label files, checked before any decoder trusts them."""

from collections.abc import Sequence

import numpy as np
from hotcoco import mask as coco_mask

from foveal.core.arrays import Bools, Ints
from foveal.core.masks import Rle


def checked_rle(counts: str | Sequence[int], height: int, width: int) -> Rle | None:
    """COCO's compressed or plain counts, or None unless they cover the image exactly."""
    runs = _expand(counts) if isinstance(counts, str) else np.array(counts, float)
    if runs is None or not runs.size or runs.min() < 0 or runs.max() > height * width or runs.sum() != height * width:
        return None
    if isinstance(counts, str):
        return Rle(height, width, counts)
    return Rle.from_coco(coco_mask.fr_py_objects({"size": [height, width], "counts": list(counts)}, height, width))


def placed_rle(patch: Bools, left: int, top: int, height: int, width: int) -> Rle:
    """A mask that is given as a patch and its corner. What lies outside the image is cut off."""
    bitmap = np.zeros((height, width), bool, order="F")
    window = bitmap[max(top, 0) : max(top + patch.shape[0], 0), max(left, 0) : max(left + patch.shape[1], 0)]
    if window.size:
        window[:] = patch[max(-top, 0) :, max(-left, 0) :][: window.shape[0], : window.shape[1]]
    return Rle.from_bitmap(bitmap)


def _expand(text: str) -> Ints | None:
    """Each character holds five bits, low ones first, and a sixth that says more follow."""
    codes = np.frombuffer(text.encode(), np.uint8).astype(np.int64) - 48
    if not codes.size or codes.min() < 0 or codes.max() > 63 or codes[-1] & 32:
        return None
    ends = np.flatnonzero(codes & 32 == 0)
    lengths = np.diff(ends, prepend=-1)
    if lengths.max() > 7:
        return None
    starts = ends - lengths + 1
    runs: Ints = np.add.reduceat((codes & 31) << 5 * (np.arange(len(codes)) - starts.repeat(lengths)), starts)
    runs -= (codes[ends] >> 4 & 1) << 5 * lengths
    # From the fourth on, a run is stored as its difference from the one two before.
    runs[1::2], runs[2::2] = runs[1::2].cumsum(), runs[2::2].cumsum()
    return runs
