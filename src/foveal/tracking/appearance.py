"""What an object looks like, from its pixels alone: a colour histogram for each of a few horizontal stripes."""

from functools import cache

import cv2
import numpy as np

from foveal.geometry.arrays import Bools, Floats, Ints, Pixels
from foveal.geometry.boxes import box_ious

_ROWS, _COLUMNS, _STRIPES = 24, 12, 4
"""The grid of pixels that is read in a box, whatever its size."""
_BINS = np.linspace(5, 85, 4), np.linspace(-20, 20, 5), np.linspace(-20, 20, 5)
"""Their centres in L*, a* and b*. Most clothes and vehicles are near grey, so that is where the bins lie."""
_BIN_SPREAD, _COLUMN_SPREAD, _STRIPE_SPREAD = 0.35, 0.2, 0.11
"""Standard deviations, as shares of the step between bins, of a box's width, and of its height."""
_LEVELS, _CHUNK = 32, 16
_DUPLICATE_OVERLAP, _DUPLICATE_LIKENESS = 0.45, 0.75
HISTOGRAM_BINS = _STRIPES * int(np.prod([len(centres) for centres in _BINS]))


def colour_histograms(image: Pixels, boxes: Floats) -> Floats:
    """(N, D) unit vectors, whose products are Bhattacharyya coefficients: 1 for the same colours, 0 for none."""
    boxes = np.nan_to_num(boxes.astype(float), posinf=0, neginf=0)
    rows, columns = (
        (start + (end - start) * _middles(count)).clip(0, side - 1).astype(np.intp)
        for start, end, count, side in (
            (boxes[:, 1:2], boxes[:, 3:4], _ROWS, image.shape[0]),
            (boxes[:, 0:1], boxes[:, 2:3], _COLUMNS, image.shape[1]),
        )
    )
    levels = image[rows[:, :, None], columns[:, None]].reshape(len(boxes), _ROWS * _COLUMNS, 3) // (256 // _LEVELS)
    chunks = np.split(levels @ _LEVELS ** np.arange(2, -1, -1), range(_CHUNK, len(boxes), _CHUNK))
    histograms = np.concatenate([_pixel_weights() @ _bin_shares().take(colours, axis=0) for colours in chunks])
    roots: Floats = np.sqrt(histograms).reshape(len(boxes), HISTOGRAM_BINS)
    return roots


def are_duplicates(boxes: Floats, classes: Ints, colours: Floats, new: Ints, tracked: Ints) -> Bools:
    """Which of a frame's `new` detections are second boxes on a `tracked` one, and so should start no track."""
    alike = (classes[new, None] == classes[tracked]) & (colours[new] @ colours[tracked].T > _DUPLICATE_LIKENESS)
    duplicates: Bools = (alike & (box_ious(boxes[new], boxes[tracked]) > _DUPLICATE_OVERLAP)).any(axis=1)
    return duplicates


def _middles(count: int) -> Floats:
    return (np.arange(count) + 0.5) / count


def _bell(offsets: Floats) -> Floats:
    """Each row sums to 1."""
    heights = np.exp(-0.5 * offsets**2)
    shares: Floats = heights / heights.sum(axis=-1, keepdims=True)
    return shares


@cache
def _pixel_weights() -> Floats:
    """(stripes, pixels). The edges of a box count for little, as they are mostly background."""
    rows = _bell((_middles(_ROWS) - (0.1 + 0.8 * _middles(_STRIPES))[:, None]) / _STRIPE_SPREAD)
    columns = _bell((_middles(_COLUMNS) - 0.5) / _COLUMN_SPREAD)
    return (rows[:, :, None] * columns / _STRIPES).reshape(_STRIPES, -1).astype(np.float32)


@cache
def _bin_shares() -> Floats:
    """(colours, bins). A colour is shared among the nearest bins, so that a change of light moves it gradually."""
    colours = (np.indices((_LEVELS,) * 3, np.float32).reshape(3, -1).T + 0.5) / _LEVELS
    channels = cv2.cvtColor(colours[None], cv2.COLOR_RGB2Lab)[0].T
    shares = (
        _bell((values.clip(centres[0], centres[-1])[:, None] - centres) / (_BIN_SPREAD * (centres[1] - centres[0])))
        for values, centres in zip(channels, _BINS, strict=True)
    )
    joint: Floats = np.einsum("nl,na,nb->nlab", *shares).reshape(len(colours), -1)
    return np.where(joint > 1e-6, joint, 0).astype(np.float32)  # Subnormal numbers would slow the products down.
