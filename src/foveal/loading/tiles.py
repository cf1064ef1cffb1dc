"""A split's large images as the tiles and whole views that a model is trained on."""

import shutil
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import simplejpeg

from foveal.core.errors import FovealError
from foveal.core.files import write_atomically
from foveal.core.instances import Instances
from foveal.core.messages import warn
from foveal.core.preprocessing import resize
from foveal.core.tiles import OVERLAP, TileGrid
from foveal.geometry import GEOMETRIES, Geometry
from foveal.geometry.arrays import Bools, Floats, Ints, Pixels
from foveal.geometry.boxes import box_areas, box_sides
from foveal.geometry.warps import Warp
from foveal.labels.dataset import Split, offsets_of
from foveal.loading.ignore_regions import regions_of

_LEAST_SHOWN = 0.3
"""Of a cut object's width and of its height, for it to be labelled. Half the tiles' overlap is always enough."""
_LEAST_DISTANT_PIXELS = 6
"""An object's longer side, in a whole view shrunk to a tile's size, for it to be labelled there."""
_EMPTY_TILES = 0.5
"""The most that are kept, for each tile that has objects."""
_QUALITY = 97
_SPARE_DISK_BYTES = 2 << 30


@dataclass(frozen=True, eq=False, kw_only=True)
class Tiles(Split):
    """A split whose I images are views of `source`'s, and have their files. Narrow a split first, and cut it last."""

    source: Split
    images: Ints
    """(I,) into `source`, in order."""
    windows: Ints
    """(I, 4) the part of its image that each shows."""
    rows: Ints
    """(N,) each object's row in `source`. Geometries beyond boxes are still in its pixels."""
    store: Path | None = None
    """A folder that keeps the views of each image once it has been decoded, for all workers and ranks."""

    @property
    def is_whole(self) -> Bools:
        """(I,) the views that show all of their image."""
        whole: Bools = (self.windows[:, [3, 2]] - self.windows[:, [1, 0]] == self.source.sizes[self.images]).all(axis=1)
        return whole

    def image(self, index: int) -> Pixels:
        """The same pixels whether or not the store holds them, as they always pass through the same JPEG."""
        image = int(self.images[index])
        if (self.sizes[index] == self.source.sizes[image]).all():
            return self.source.image(image)
        if self.store is not None:
            with suppress(OSError, ValueError):
                return np.asarray(simplejpeg.decode_jpeg((self.store / f"{index}.jpg").read_bytes()))
        pixels = self.source.labelled_image(image)
        if self.store is not None and not self._keep(image, pixels, self.store):
            _say_full(self.store)
        return np.asarray(simplejpeg.decode_jpeg(self._encoded(pixels, index)))

    def objects(self, index: int, geometries: Iterable[Geometry] = GEOMETRIES) -> Instances:
        objects, rows = super().objects(index, ()), self.rows[self.offsets[index] : self.offsets[index + 1]]
        shapes = self.source.shapes(rows, int(self.images[index]), geometries)
        return self._in_view(index, objects.replace(boxes=self.source.boxes[rows], **shapes)) if shapes else objects

    def regions(self, index: int) -> Floats:
        """(R, 4) a view's ignore regions: its image's, and the objects that show in it too little to be labelled."""
        image, labelled = int(self.images[index]), self.rows[self.offsets[index] : self.offsets[index + 1]]
        rows = np.setdiff1d(np.arange(*self.source.offsets[image : image + 2]), labelled, assume_unique=True)
        boxes = np.concatenate([regions_of(self.source, image), self.source.boxes[rows[~self.source.crowd[rows]]]])
        return self._in_view(index, Instances(boxes, np.zeros(len(boxes), np.int64))).boxes

    def fingerprint(self) -> dict[str, str]:
        return self.source.fingerprint() | {"tiles": super().fingerprint()["labels"]}

    def _in_view(self, index: int, objects: Instances) -> Instances:
        """From the pixels of its image to those of a view."""
        source_size, size = self.source.size(int(self.images[index])), self.size(index)
        return objects.warp(Warp.crop(self.windows[index].tolist(), source_size, size))

    def _keep(self, image: int, pixels: Pixels, store: Path) -> bool:
        try:
            store.mkdir(parents=True, exist_ok=True)
            if shutil.disk_usage(store).free < _SPARE_DISK_BYTES:
                return False
            for index in range(*self.images.searchsorted([image, image + 1])):
                write_atomically(store / f"{index}.jpg", self._encoded(pixels, index))
        except (OSError, FovealError):
            return False
        return True

    def _encoded(self, pixels: Pixels, index: int) -> bytes:
        left, top, right, bottom = self.windows[index].tolist()
        view = resize(pixels[top:bottom, left:right], *self.sizes[index].tolist())
        return bytes(simplejpeg.encode_jpeg(view, _QUALITY, colorsubsampling="444"))


@cache
def _say_full(store: Path) -> None:
    warn(f"{store} has no room for more tiles, so whole images are decoded for each of the rest, which is slow.")


class _View(NamedTuple):
    image: int
    window: Ints
    size: tuple[int, int]
    rows: Ints
    is_tile: bool


def cut_into_tiles(split: Split, tile: int) -> Tiles:
    """Every tile that has objects, some that have none, and every whole view. It depends on nothing else."""
    views = [view for image in range(len(split)) for view in _views(split, image, tile)]
    empty = [index for index, view in enumerate(views) if view.is_tile and not len(view.rows)]
    wanted = int(np.ceil(_EMPTY_TILES * (sum(view.is_tile for view in views) - len(empty))))
    unwanted = set(np.random.default_rng(0).permutation(empty)[wanted:].tolist())
    views = [view for index, view in enumerate(views) if index not in unwanted]
    images, windows, sizes = (np.array([view[field] for view in views], np.int64) for field in range(3))
    rows, counts = np.concatenate([view.rows for view in views]), [len(view.rows) for view in views]
    seen_in = windows.repeat(counts, axis=0)
    scale = sizes[:, ::-1].repeat(counts, axis=0) / (seen_in[:, 2:] - seen_in[:, :2])
    boxes = ((_clipped(split.boxes[rows], seen_in) - seen_in[:, [0, 1, 0, 1]]) * np.tile(scale, 2)).astype(np.float32)
    return Tiles(
        split.class_map,
        split.files[images],
        sizes,
        offsets_of(counts),
        boxes,
        split.classes[rows],
        split.crowd[rows],
        box_areas(boxes),
        decoding=split.decoding,
        unlabelled=None if split.unlabelled is None else split.unlabelled[images],
        source=split,
        images=images,
        windows=windows,
        rows=rows,
        **split.columns((geometry.field for geometry in GEOMETRIES[1:]), rows),
    )


def _views(split: Split, image: int, tile: int) -> list[_View]:
    (height, width), rows = split.sizes[image].tolist(), np.arange(*split.offsets[image : image + 2])
    grid, everything = TileGrid(height, width, tile), np.array([0, 0, width, height])
    rows = rows[~split.crowd[rows]]
    if len(grid) == 1:
        return [_View(image, everything, (height, width), rows, is_tile=False)]
    boxes, views = split.boxes[rows], []
    sides = box_sides(boxes)
    enough = np.minimum(_LEAST_SHOWN * sides, OVERLAP * tile / 2)
    for window, near in zip(grid.windows, grid.touching(boxes), strict=True):
        shown = near[(box_sides(_clipped(boxes[near], window[None])) >= enough[near]).all(axis=1)]
        views.append(_View(image, window, (min(tile, height), min(tile, width)), rows[shown], is_tile=True))
    visible = sides.max(axis=1) * tile / max(height, width) >= _LEAST_DISTANT_PIXELS
    return [*views, _View(image, everything, grid.whole_size, rows[visible], is_tile=False)]


def _clipped(boxes: Floats, windows: Ints) -> Floats:
    """Each box to its own window, or all to one."""
    return np.asarray(boxes.clip(windows[:, [0, 1, 0, 1]], windows[:, [2, 3, 2, 3]]), np.float64)
