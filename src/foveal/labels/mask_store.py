"""The masks of a whole split in a few flat arrays."""

from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from foveal.geometry.arrays import Bools, Column, Floats, Ints, Size
from foveal.geometry.masks import Polygons, Rle, mask_array


@dataclass(frozen=True, eq=False)
class MaskStore:
    """N masks. Each is a span of rings, a span of run-length text, or neither for an object with only a box."""

    points: Floats
    """(P, 2)."""
    ring_offsets: Ints
    """(R + 1,) into `points`."""
    runs: NDArray[np.uint8]
    ring_spans: Ints
    """(N, 2) first and last-plus-one ring."""
    run_spans: Ints
    """(N, 2) into `runs`."""

    @classmethod
    def pack(cls, masks: Column, sizes: Ints) -> "MaskStore":
        """From N masks and the (N, 2) heights and widths of their images."""
        store = MaskStoreBuilder()
        for mask, size in zip(masks, sizes.tolist(), strict=True):
            if isinstance(mask, Polygons):
                store.add([ring.ravel().tolist() for ring in mask.rings])
            else:
                store.add(runs=mask.to_rle(*size).counts if mask else "")
        return store.build()

    @classmethod
    def absent(cls, count: int) -> "MaskStore":
        spans = np.zeros((count, 2), np.int64)
        return replace(MaskStoreBuilder().build(), ring_spans=spans, run_spans=spans)

    @classmethod
    def concatenate(cls, stores: Sequence["MaskStore"]) -> "MaskStore":
        lengths = [(len(own.points), len(own.ring_offsets), len(own.runs)) for own in stores]
        moved = list(zip(stores, *np.cumsum([(0, 0, 0), *lengths[:-1]], axis=0).T, strict=True))
        return cls(
            np.concatenate([own.points for own in stores]),
            np.concatenate([own.ring_offsets + points for own, points, _, _ in moved]),
            np.concatenate([own.runs for own in stores]),
            np.concatenate([own.ring_spans + rings for own, _, rings, _ in moved]),
            np.concatenate([own.run_spans + runs for own, _, _, runs in moved]),
        )

    def unpack(self, size: Size) -> Column:
        """The masks of one image."""
        return mask_array(self.mask(index, *size) for index in range(len(self.ring_spans)))

    @property
    def is_polygon(self) -> Bools:
        return self.ring_spans[:, 1] > self.ring_spans[:, 0]

    @property
    def is_rle(self) -> Bools:
        return self.run_spans[:, 1] > self.run_spans[:, 0]

    @property
    def present(self) -> Bools:
        return self.is_polygon | self.is_rle

    def __getitem__(self, indices: slice | Ints) -> "MaskStore":
        """Shares the points and runs."""
        return replace(self, ring_spans=self.ring_spans[indices], run_spans=self.run_spans[indices])

    def mask(self, index: int, height: int, width: int) -> Polygons | Rle | None:
        first, last = self.ring_spans[index]
        if last > first:
            offsets = self.ring_offsets[first : last + 1].tolist()
            # Rounding restores the decimals as written. COCO's fill has ties at tenths, which float32 would tip.
            return Polygons(tuple(self.points[a:b].astype(np.float64).round(3) for a, b in pairwise(offsets)))
        start, stop = self.run_spans[index]
        return Rle(height, width, self.runs[start:stop].tobytes().decode()) if stop > start else None

    def contents(self) -> Iterator[bytes]:
        """Each mask's bytes, to digest or compare."""
        spans = np.concatenate([self.ring_offsets[self.ring_spans], self.run_spans], axis=1)
        for first, last, start, stop in spans:
            yield self.points[first:last].tobytes() if last > first else self.runs[start:stop].tobytes()


class MaskStoreBuilder:
    """Takes one mask, or none, for each object in turn."""

    def __init__(self) -> None:
        self._coordinates, self._runs = array("f"), bytearray()
        self._ring_ends, self._rings_so_far, self._runs_so_far = array("q", [0]), array("q", [0]), array("q", [0])

    def add(self, rings: Iterable[list[float]] = (), runs: str = "") -> None:
        """Each ring is x, y, x, y, ..."""
        for ring in rings:
            self._coordinates.fromlist(ring)
            self._ring_ends.append(len(self._coordinates))
        if runs:
            self._runs += runs.encode()
        self._rings_so_far.append(len(self._ring_ends) - 1)
        self._runs_so_far.append(len(self._runs))

    def build(self) -> MaskStore:
        rings, runs = np.asarray(self._rings_so_far), np.asarray(self._runs_so_far)
        return MaskStore(
            points=np.asarray(self._coordinates).reshape(-1, 2),
            ring_offsets=np.asarray(self._ring_ends) // 2,
            runs=np.asarray(self._runs, np.uint8),
            ring_spans=np.stack([rings[:-1], rings[1:]], axis=1),
            run_spans=np.stack([runs[:-1], runs[1:]], axis=1),
        )
