"""Whether objects can still be seen at the input's size, and what would help."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from foveal.core.messages import counted
from foveal.geometry.arrays import Floats
from foveal.geometry.boxes import box_sides
from foveal.labels.dataset import Split
from foveal.labels.findings import Code, Finding

# The finest feature map of most detectors has a cell for every 8 pixels.
_LEAST_SIDE = 8
_CLEAR_SIDE = 16
_TOLERATED_SHARE = 0.05
_TINY_SIDE = 2
_TINY_SHARE = 0.25
_LARGEST_INPUT = 1280
_WORTH_TILING = 1.5
"""The least size of an image, in tiles."""


def check_object_sizes(splits: Sequence[Split], size: int) -> Iterator[Finding]:
    """`size` is the longer side of the model's input."""
    sides, images = _sides(splits)
    shares = sides / images
    small = int((shares * size < _LEAST_SIDE).sum())
    if small <= _TOLERATED_SHARE * len(shares):
        return
    enough = 32 * math.ceil(_LEAST_SIDE / _smallest(shares) / 32)
    advice = f"At --size {enough}, 95% would be large enough"
    if enough > images.max() + 32:
        advice += ", but that is more than the images have: they are small in the images themselves"
    if tile := advised_tile(splits, size):
        advice = f"Train with --tile {tile}" if enough > _LARGEST_INPUT else f"{advice}; or train with --tile {tile}"
    message = f"{small:,} of {counted(len(shares), 'object')} ({small / len(shares):.0%})"
    yield Code.OBJECTS_TOO_SMALL.at(
        None, f"{message} are under {_LEAST_SIDE} px across at --size {size}. {advice}", small
    )


def check_tiny_boxes(splits: Sequence[Split]) -> Iterator[Finding]:
    """Boxes of a pixel or two across, unless that is usual for their class or the image's edge cuts them."""
    narrow = [box_sides(split.boxes).min(axis=1) for split in splits]
    widths, classes = np.concatenate(narrow), np.concatenate([split.classes for split in splits])
    usual = {index: np.median(widths[classes == index]) for index in np.unique(classes[widths < _TINY_SIDE + 0.5])}
    for split, sides in zip(splits, narrow, strict=True):
        owners = split.owners
        for row in np.flatnonzero((sides < _TINY_SIDE + 0.5) & (split.sizes[owners, 0] > 0)):
            width, height = box_sides(split.boxes[row : row + 1])[0]
            box, size = split.boxes[row], split.sizes[owners[row], ::-1]
            is_cut = (box[:2] <= 0).any() or (box[2:] >= size).any()
            is_sliver = not is_cut and sides[row] <= _TINY_SHARE * usual[split.classes[row]]
            if is_sliver or max(width, height) < _TINY_SIDE + 0.5:
                name = split.class_map.names[split.classes[row]]
                yield Code.BOX_TINY.at(split.path(owners[row]), f"a {name!r} of {width:.3g} x {height:.3g} px")


def advised_tile(splits: Sequence[Split], size: int) -> int | None:
    """The largest tile that shows small objects clearly, without enlarging them; None if tiles would not help."""
    sides, images = _sides(splits)
    small = sides * size / images < _LEAST_SIDE
    if small.sum() <= _TOLERATED_SHARE * len(sides):
        return None
    tile = max(size, 32 * int(size * _smallest(sides) / _CLEAR_SIDE / 32))
    return tile if np.median(images[small]) >= _WORTH_TILING * tile else None


def _sides(splits: Sequence[Split]) -> tuple[Floats, Floats]:
    """Each object's shorter side, and its image's longer one."""
    sides = np.concatenate([box_sides(split.boxes).min(axis=1)[~split.crowd] for split in splits])
    images = np.concatenate([split.sizes.max(axis=1)[split.owners][~split.crowd] for split in splits])
    return sides[images > 0].astype(np.float64), images[images > 0].astype(np.float64)


def _smallest(values: Floats) -> float:
    return float(np.quantile(values, _TOLERATED_SHARE, method="higher"))
