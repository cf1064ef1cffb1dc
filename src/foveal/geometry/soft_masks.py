"""A mask as a network gives it: coarse logits, which are cut at 0 only once they have their final size."""

import math
from dataclasses import dataclass
from typing import Literal

import cv2
import numpy as np
from numpy.typing import NDArray

from foveal.geometry.arrays import Floats
from foveal.geometry.masks import Patch, Rle
from foveal.geometry.warps import Warp

MaskSpan = Literal["box", "input", "input within box"]
"""What a model's mask logits tile: each object's box, or the whole input, of which only the box may count."""


@dataclass(frozen=True, slots=True, eq=False)
class SoftMask:
    logits: Floats
    """(h, w) in float32, of equal cells that tile `extent`."""
    extent: Floats
    """x1, y1, x2, y2."""
    within: Floats
    """x1, y1, x2, y2: nothing outside it belongs to the object."""

    def restored(self, warp: Warp) -> Rle:
        """Run-length coded at once, so that only one mask at a time is held at full size."""
        extent, within = warp.hulls(np.stack([self.extent, self.within])).astype(np.float32)
        return SoftMask(self.logits, extent, within).to_rle(*warp.size)

    def to_patch(self, height: int, width: int) -> Patch:
        """Enlarged bilinearly, and only where it can be positive."""
        positive = Patch(0, 0, self.logits > 0).trimmed()
        x1, y1, x2, y2 = self.extent.tolist()
        cell_x, cell_y = (x2 - x1) / self.logits.shape[1], (y2 - y1) / self.logits.shape[0]
        reach = (positive.box() + np.array([-0.5, -0.5, 0.5, 0.5])) * ([cell_x, cell_y] * 2) + [x1, y1] * 2
        left, top = (math.ceil(edge - 0.5) for edge in np.maximum(reach[:2], self.within[:2]).clip(min=0))
        right, bottom = (
            math.ceil(edge - 0.5) for edge in np.minimum(reach[2:], self.within[2:]).clip(max=(width, height))
        )
        if not positive.bitmap.size or right <= left or bottom <= top:
            return Patch(0, 0, np.zeros((0, 0), bool))
        to_cells = np.array(
            [[1 / cell_x, 0, (left + 0.5 - x1) / cell_x - 0.5], [0, 1 / cell_y, (top + 0.5 - y1) / cell_y - 0.5]]
        )
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        fine = cv2.warpAffine(self.logits, to_cells, (right - left, bottom - top), None, flags, cv2.BORDER_REPLICATE)
        return Patch(left, top, fine > 0)

    def to_rle(self, height: int, width: int) -> Rle:
        return self.to_patch(height, width).to_rle(height, width)


def soft_masks(logits: Floats, boxes: Floats, span: MaskSpan, size: tuple[int, int]) -> NDArray[np.object_]:
    """From (N, h, w) logits and their (N, 4) boxes, in an input of that height and width."""
    extents = boxes if span == "box" else np.full_like(boxes, [0, 0, size[1], size[0]])
    return np.fromiter(map(SoftMask, logits, extents, extents if span == "input" else boxes), object)
