"""An object's mask, kept as polygons or run lengths until its pixels are needed."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from hotcoco import mask as coco_mask
from numpy.typing import NDArray

from foveal.core.arrays import Bools, Floats


@dataclass(frozen=True, slots=True)
class Rle:
    """COCO's compressed run lengths over a whole image."""

    height: int
    width: int
    counts: str

    @classmethod
    def from_coco(cls, rle: Any) -> "Rle":
        counts = rle["counts"]
        return cls(int(rle["size"][0]), int(rle["size"][1]), counts if isinstance(counts, str) else counts.decode())

    @classmethod
    def from_bitmap(cls, bitmap: Bools) -> "Rle":
        return cls.from_coco(coco_mask.encode(np.asfortranarray(bitmap, dtype=np.uint8)))

    def to_coco(self) -> dict[str, Any]:
        return {"size": [self.height, self.width], "counts": self.counts}

    def to_rle(self, height: int, width: int) -> "Rle":
        if (height, width) != (self.height, self.width):
            raise ValueError(f"a {self.width} x {self.height} mask does not fit a {width} x {height} image")
        return self

    def to_bitmap(self) -> Bools:
        """(height, width)."""
        return np.asarray(coco_mask.decode(self.to_coco()), dtype=bool)

    def area(self) -> int:
        return int(coco_mask.area(self.to_coco()))

    def box(self) -> Floats:
        """The tight x1, y1, x2, y2."""
        left, top, width, height = coco_mask.to_bbox(self.to_coco())
        return np.array([left, top, left + width, top + height], np.float32)


@dataclass(frozen=True, slots=True, eq=False)
class Polygons:
    """The union of rings, each (K, 2) x and y in pixels with K >= 3."""

    rings: tuple[Floats, ...]

    def to_rle(self, height: int, width: int) -> Rle:
        """Filled as pycocotools fills them."""
        parts = coco_mask.fr_py_objects([ring.ravel().tolist() for ring in self.rings], height, width)
        return Rle.from_coco(coco_mask.merge(parts))


@dataclass(frozen=True, slots=True, eq=False)
class Patch:
    """A mask as the pixels of a rectangle around it: the form that augmentations work in."""

    left: int
    top: int
    bitmap: Bools
    """(height, width) of the rectangle, which lies inside the image."""

    @property
    def region(self) -> tuple[slice, slice]:
        """The rectangle's rows and columns in the image."""
        height, width = self.bitmap.shape
        return slice(self.top, self.top + height), slice(self.left, self.left + width)

    def to_rle(self, height: int, width: int) -> Rle:
        whole = np.zeros((height, width), bool, order="F")
        whole[self.region] = self.bitmap
        return Rle.from_bitmap(whole)


Mask: TypeAlias = Polygons | Rle | Patch


def mask_array(masks: Iterable[Mask | None]) -> NDArray[np.object_]:
    """Masks in the form that `Instances` holds; None stands for an object that has only a box."""
    return np.fromiter(masks, dtype=object)
