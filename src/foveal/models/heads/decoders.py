"""From a head's output to a column of `Instances`. Exports run this too, so it must not import torch."""

from typing import Any, Generic, NamedTuple, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from foveal.geometry import MASKS, Geometry
from foveal.geometry.arrays import Floats, Ints
from foveal.geometry.soft_masks import MaskSpan, soft_masks

Array = TypeVar("Array")
DROPPED = -1.0


class Revision(NamedTuple, Generic[Array]):
    """What a head that knows more than the detector makes of the selected objects, in their order."""

    values: Array
    boxes: Array
    scores: Array
    """Never higher than they were, and `DROPPED` for a duplicate."""


def kept_rows(scores: Floats, min_score: float) -> Ints:
    """Those of a revision's objects that are reported, by falling confidence."""
    return np.argsort(-scores, kind="stable")[: (scores >= min_score).sum()]


class ColumnDecoder(msgspec.Struct, frozen=True):
    """For an output that is its column already. An export's description stores a subclass's fields, by their names."""

    def column(self, values: Floats, boxes: Floats, size: tuple[int, int]) -> NDArray[Any]:
        """From the (N, ...) output for (N, 4) boxes, in an input of that height and width."""
        return values


class MaskDecoder(ColumnDecoder, frozen=True):
    mask_span: MaskSpan

    def column(self, values: Floats, boxes: Floats, size: tuple[int, int]) -> NDArray[Any]:
        return soft_masks(values, boxes, self.mask_span, size)


DECODERS: dict[Geometry, type[ColumnDecoder]] = {MASKS: MaskDecoder}
"""Of the geometries that need more than `ColumnDecoder`."""
