"""An object's mask, kept as polygons or run lengths until its pixels are needed."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypedDict

import numpy as np
from hotcoco import mask as coco_mask
from numpy.typing import NDArray

from foveal.geometry.arrays import Bools, Floats, Ints


class CocoRle(TypedDict):
    size: tuple[int, int]
    counts: str | list[int]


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

    @classmethod
    def from_runs(cls, runs: Iterable[int], height: int, width: int) -> "Rle":
        """From the lengths of background and object in turn, column by column."""
        return cls.from_coco(coco_mask.fr_py_objects({"size": [height, width], "counts": list(runs)}, height, width))

    @classmethod
    def from_edges(cls, edges: Ints, height: int, width: int) -> "Rle":
        """From the pixels, counted down the columns, at which object and background change."""
        bounds = np.concatenate([[0], edges[edges < height * width], [height * width]])
        return cls.from_runs((bounds[1:] - bounds[:-1]).tolist(), height, width)

    def to_coco(self) -> dict[str, Any]:
        return {"size": [self.height, self.width], "counts": self.counts}

    def to_rle(self, height: int, width: int) -> "Rle":
        if (height, width) != (self.height, self.width):
            raise ValueError(f"a {self.width} x {self.height} mask does not fit a {width} x {height} image")
        return self

    def to_bitmap(self) -> Bools:
        """(height, width)."""
        return np.asarray(coco_mask.decode(self.to_coco()), dtype=bool)

    def to_patch(self, height: int, width: int) -> "Patch":
        """Tight around the object. Only the columns that hold it are decoded."""
        left, top, right, bottom = map(int, self.to_rle(height, width).box())
        runs = expand_runs(self.counts)
        assert runs is not None
        within = np.diff(runs.cumsum().clip(left * height, right * height), prepend=left * height)
        columns = (np.arange(len(runs)) % 2 == 1).repeat(within).reshape(right - left, height)
        return Patch(left, top, np.ascontiguousarray(columns[:, top:bottom].T))

    @property
    def nbytes(self) -> int:
        return len(self.counts)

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

    def to_patch(self, height: int, width: int) -> "Patch":
        return self.to_rle(height, width).to_patch(height, width)

    @property
    def nbytes(self) -> int:
        return sum(ring.nbytes for ring in self.rings)

    def box(self) -> Floats:
        points = np.concatenate(self.rings)
        return np.concatenate([points.min(axis=0), points.max(axis=0)])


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

    def box(self) -> Floats:
        """The rectangle's x1, y1, x2, y2."""
        rows, columns = self.region
        return np.array([columns.start, rows.start, columns.stop, rows.stop], np.float32)

    @property
    def nbytes(self) -> int:
        return self.bitmap.nbytes

    def trimmed(self) -> "Patch":
        """Tight around the object; of no size if there is none."""
        rows, columns = np.flatnonzero(self.bitmap.any(axis=1)), np.flatnonzero(self.bitmap.any(axis=0))
        if not len(rows):
            return Patch(0, 0, self.bitmap[:0, :0])
        inner = self.bitmap[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
        return Patch(self.left + int(columns[0]), self.top + int(rows[0]), inner)

    def to_patch(self, height: int, width: int) -> "Patch":
        return self

    def to_rle(self, height: int, width: int) -> Rle:
        """The whole image's bitmap is never built."""
        framed = np.zeros((self.bitmap.shape[1], self.bitmap.shape[0] + 2), bool)
        framed[:, 1:-1] = self.bitmap.T
        flat = framed.ravel()
        columns, rows = np.divmod(np.flatnonzero(flat[1:] != flat[:-1]), framed.shape[1])
        edges = (columns + self.left) * height + rows + self.top
        if len(self.bitmap) == height:  # A run that ends at a column's foot goes on at the head of the next.
            edges, times = np.unique(edges, return_counts=True)
            edges = edges[times == 1]
        return Rle.from_edges(edges, height, width)


Mask: TypeAlias = Polygons | Rle | Patch


def mask_array(masks: Iterable[Mask | None]) -> NDArray[np.object_]:
    """Masks in the form that `Instances` holds; None stands for an object that has only a box."""
    return np.fromiter(masks, dtype=object)


def expand_runs(text: str) -> Ints | None:
    """The lengths in COCO's compressed text, or None if it is not such text.

    Each character holds five bits, low ones first, and a sixth that says more follow.
    """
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
