"""From a head's output to a column of `Instances`. Exports run this too, so it must not import torch."""

from typing import Any

import msgspec
from numpy.typing import NDArray

from foveal.geometry import MASKS, Geometry
from foveal.geometry.arrays import Floats
from foveal.geometry.soft_masks import MaskSpan, soft_masks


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
