"""Labelled images, with the labels in flat arrays: compact, quick to send to workers, and never copied on write."""

import hashlib
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from foveal.core.classes import ClassMap
from foveal.core.decoding import Decoding
from foveal.core.instances import Instances
from foveal.geometry import GEOMETRIES, MASKS
from foveal.geometry.arrays import Bools, Floats, Ints, Pixels, Size
from foveal.geometry.boxes import box_areas
from foveal.geometry.masks import Polygons, mask_array
from foveal.geometry.protocol import Geometry
from foveal.labels.findings import Finding
from foveal.labels.mask_store import MaskStore, MaskStoreBuilder
from foveal.labels.sequences import VideoSequence
from foveal.media.images import read_image

_PER_OBJECT = ("boxes", "classes", "crowd", "areas", "scores", "track_ids")
_PER_IMAGE = ("files", "sizes", "sequence_indices", "frames")


@dataclass(frozen=True, eq=False)
class Split:
    """I images and their N objects. Image i owns objects `offsets[i]` to `offsets[i + 1]`."""

    class_map: ClassMap
    files: NDArray[np.bytes_]
    """(I,) absolute paths, in the file system's encoding."""
    sizes: Ints
    """(I, 2) height and width, as decoded; 0 for a missing image whose labels do not say."""
    offsets: Ints
    """(I + 1,)."""
    boxes: Floats
    """(N, 4)."""
    classes: Ints
    crowd: Bools
    areas: Floats
    image_ids: Sequence[int | str] | None = None
    """The ids that the labels give the images, where they do."""
    class_aliases: dict[int, int] = field(default_factory=dict)
    """Class ids by the other ids that the label file has for them, which results made from that file use."""
    decoding: Decoding = field(default_factory=Decoding)
    masks: MaskStore | None = None
    scores: Floats | None = None
    """(N,) where the labels are a model's."""
    track_ids: Ints | None = None
    """(N,) unique within a sequence; -1 for an object on no track."""
    sequences: tuple[VideoSequence, ...] = ()
    sequence_indices: Ints | None = None
    """(I,) into `sequences`. A sequence's frames are read in order."""
    frames: Ints | None = None
    """(I,) each image's frame number in its sequence, from 1."""

    @classmethod
    def from_instances(
        cls,
        class_map: ClassMap,
        files: Iterable[str | Path],
        sizes: Sequence[tuple[int, int]] | Ints,
        instances_per_image: Sequence[Instances],
    ) -> "Split":
        """`sizes` are heights and widths."""
        shapes = np.array(sizes, np.int64).reshape(-1, 2)
        paths = pack_paths(Path(file).absolute() for file in files)
        if not len(paths) == len(shapes) == len(instances_per_image):
            raise ValueError(f"{len(paths)} files, {len(shapes)} sizes and {len(instances_per_image)} sets of objects")
        counts = [len(objects) for objects in instances_per_image]
        joined = Instances.concatenate(instances_per_image)
        areas, store = box_areas(joined.boxes) if joined.areas is None else joined.areas, MaskStoreBuilder()
        if joined.masks is not None:
            for index, (mask, size) in enumerate(zip(joined.masks, shapes.repeat(counts, 0).tolist(), strict=True)):
                store.add_mask(mask if isinstance(mask, Polygons | None) else mask.to_rle(*size))
                if mask is not None and joined.areas is None:
                    areas[index] = mask.to_rle(*size).area()
        return cls(
            class_map,
            paths,
            shapes,
            offsets_of(counts),
            joined.boxes,
            joined.classes,
            np.zeros(len(joined), bool) if joined.crowd is None else joined.crowd,
            areas,
            masks=None if joined.masks is None else store.build(),
            scores=joined.scores,
            track_ids=joined.track_ids,
        )

    def __len__(self) -> int:
        return len(self.files)

    @property
    def geometries(self) -> tuple[Geometry, ...]:
        """Those that some object has. A crowd region's do not count."""
        return tuple(geometry for geometry in GEOMETRIES if self.lacking(geometry) < (~self.crowd).sum())

    def lacking(self, geometry: Geometry) -> int:
        """The objects that do not have it."""
        return self.unmasked_count if geometry.field == "masks" else 0

    @property
    def has_masks(self) -> bool:
        """Whether any object has one. A crowd region's does not count."""
        return self.masks is not None and bool((self.masks.present & ~self.crowd).any())

    @property
    def unmasked_count(self) -> int:
        """The objects that have only a box."""
        return int((~self.crowd if self.masks is None else ~self.masks.present & ~self.crowd).sum())

    @property
    def owners(self) -> Ints:
        """(N,) each object's image."""
        return np.arange(len(self)).repeat(np.diff(self.offsets))

    def path(self, index: int) -> Path:
        return Path(os.fsdecode(self.files[index]))

    def size(self, index: int) -> Size:
        height, width = self.sizes[index].tolist()
        return height, width

    def image(self, index: int) -> Pixels:
        return read_image(self.path(index), self.decoding)

    def objects(self, index: int, geometries: Iterable[Geometry] = GEOMETRIES, *, masks: bool = True) -> Instances:
        masks = masks and MASKS in geometries
        start, stop = self.offsets[index : index + 2].tolist()
        columns = self._columns(_PER_OBJECT, slice(start, stop))
        if masks and self.masks is not None:
            height, width = self.sizes[index].tolist()
            columns["masks"] = mask_array(self.masks.mask(row, height, width) for row in range(start, stop))
        return Instances(**columns, class_map=self.class_map)

    def labels(self, geometries: Sequence[Geometry] = GEOMETRIES, *, masks: bool = True) -> list[Instances]:
        """The objects of every image."""
        return [self.objects(index, geometries, masks=masks) for index in range(len(self))]

    def take(self, indices: Sequence[int] | Ints) -> "Split":
        """These images, in this order."""
        images = np.asarray(indices, np.int64)
        counts = np.diff(self.offsets)[images]
        offsets = offsets_of(counts)
        rows = np.arange(offsets[-1]) + (self.offsets[:-1][images] - offsets[:-1]).repeat(counts)
        ids = None if self.image_ids is None else [self.image_ids[index] for index in images.tolist()]
        return self._with_rows(rows, offsets, image_ids=ids, **self._columns(_PER_IMAGE, images))

    def keep_objects(self, kept: Bools) -> "Split":
        """The same images with only some of the N objects."""
        return self._with_rows(np.flatnonzero(kept), offsets_of(kept)[self.offsets])

    def with_classes(self, class_map: ClassMap) -> "Split":
        """Indexed by another map's names, without the objects whose class it lacks."""
        classes = self.class_map.indices_in(class_map)[self.classes]
        return replace(self, class_map=class_map, classes=classes).keep_objects(classes >= 0)

    def with_white_level_of(self, decoding: Decoding) -> "Split":
        """Deep images scaled as a model expects. Rotation stays as it is, since the labels were drawn with it."""
        return replace(self, decoding=msgspec.structs.replace(decoding, apply_exif=self.decoding.apply_exif))

    def fingerprint(self) -> dict[str, str]:
        """Digests that tell, part by part, whether this is still the same data. Moving the folder changes none."""
        columns = self._columns(("offsets", "frames", "sequence_indices", *_PER_OBJECT), slice(None)).values()
        labels = (column.astype("<f8").tobytes() for column in columns)
        return {
            "classes": _digest([msgspec.json.encode(self.class_map)]),
            "image names": _digest(os.path.basename(file) for file in self.files.tolist()),  # noqa: PTH119
            "image sizes": _digest([self.sizes.astype("<i8").tobytes()]),
            "labels": _digest(chain(labels, self.masks.contents() if self.masks else ())),
        }

    def _columns(self, names: Iterable[str], which: slice | Ints) -> dict[str, Any]:
        return {name: column[which] for name in names if (column := getattr(self, name)) is not None}

    def _with_rows(self, rows: Ints, offsets: Ints, **changes: Any) -> "Split":
        masks = self.masks.take(rows) if self.masks else None
        masks = masks if masks and masks.present.any() else None
        return replace(self, offsets=offsets, masks=masks, **self._columns(_PER_OBJECT, rows), **changes)


@dataclass(frozen=True, eq=False)
class Dataset:
    format: str
    class_map: ClassMap
    splits: dict[str, Split]
    """By the names `train`, `val` and `test`, or `all` for a set with no splits."""
    findings: tuple[Finding, ...] = ()
    """Every repair, skip and choice that reading made."""


def offsets_of(counts: Sequence[int] | Ints | Bools) -> Ints:
    """(K + 1,) where each of K consecutive runs starts, and where the last ends."""
    return np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])


def pack_paths(paths: Iterable[str | Path]) -> NDArray[np.bytes_]:
    return np.array([os.fsencode(path) for path in paths], np.bytes_)


def _digest(parts: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(len(part).to_bytes(8, "little"))
        digest.update(part)
    return digest.hexdigest()[:16]
