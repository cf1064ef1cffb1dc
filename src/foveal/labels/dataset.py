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
from foveal.core.errors import InputError
from foveal.core.instances import COLUMNS, Instances
from foveal.geometry import BOXES, GEOMETRIES
from foveal.geometry.arrays import Bools, Column, Floats, Ints, Pixels, Size
from foveal.geometry.boxes import box_areas, box_ious
from foveal.geometry.keypoints import renamed_points
from foveal.geometry.protocol import Geometry
from foveal.labels.findings import Finding
from foveal.labels.mask_store import MaskStore
from foveal.labels.sequences import VideoSequence
from foveal.media.images import read_image

_PER_IMAGE = ("files", "sizes", "sequence_indices", "frames", "unlabelled")
_FINGERPRINTED = ("offsets", "frames", "sequence_indices", "boxes", "classes", "crowd", "areas", "scores", "track_ids")
"""In the order that stored runs have. Further geometries follow."""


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
    keypoints: Floats | None = None
    rotated_boxes: Floats | None = None
    scores: Floats | None = None
    """(N,) where the labels are a model's."""
    track_ids: Ints | None = None
    """(N,) unique within a sequence; -1 for an object on no track."""
    sequences: tuple[VideoSequence, ...] = ()
    sequence_indices: Ints | None = None
    """(I,) into `sequences`. A sequence's frames are read in order."""
    frames: Ints | None = None
    """(I,) each image's frame number in its sequence, from 1."""
    unlabelled: Bools | None = None
    """(I, K) the classes that an image may show without a label, as its set does not label them."""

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
        columns: dict[str, Any] = joined.replace(embeddings=None, crowd=joined.is_crowd).columns()
        own_sizes = shapes.repeat(counts, 0)
        if joined.areas is None:
            areas = columns["areas"] = box_areas(joined.boxes)
            for geometry in (own for own in joined.geometries[1:] if own.outlines):
                column = joined.column(geometry)
                np.copyto(areas, geometry.areas(column, own_sizes), where=geometry.present(column))
        if joined.masks is not None:
            columns["masks"] = MaskStore.pack(joined.masks, own_sizes)
        return cls(class_map, paths, shapes, offsets_of(counts), **columns)

    def __len__(self) -> int:
        return len(self.files)

    @property
    def geometries(self) -> tuple[Geometry, ...]:
        """Those that some object has. A crowd region's do not count."""
        return tuple(own.of(self.class_map.skeleton) for own in GEOMETRIES if (self.present(own) & ~self.crowd).any())

    def present(self, geometry: Geometry) -> Bools:
        """(N,) the objects and crowd regions that have it."""
        if (stored := getattr(self, geometry.field)) is None:
            return np.zeros(len(self.boxes), bool)
        return stored.present if isinstance(stored, MaskStore) else geometry.present(stored)

    def lacking(self, geometry: Geometry) -> int:
        """How many objects do not have it."""
        return int((~self.present(geometry) & ~self.crowd).sum())

    @property
    def labelled(self) -> Bools:
        """(I, K) the classes of which each image's labels have every object."""
        return np.ones((len(self), len(self.class_map)), bool) if self.unlabelled is None else ~self.unlabelled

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

    def labelled_image(self, index: int) -> Pixels:
        """The same, if it still has the size that its labels are for."""
        image = self.image(index)
        if image.shape[:2] != self.size(index):
            cause = "is {1} x {0} pixels, but its labels are for {3} x {2}".format(*image.shape[:2], *self.size(index))
            raise InputError(cause, "Restore the image that was labelled.", self.path(index))
        return image

    def objects(self, index: int, geometries: Iterable[Geometry] = GEOMETRIES) -> Instances:
        """With their boxes, and those of these geometries that the split has."""
        rows = slice(*self.offsets[index : index + 2].tolist())
        plain = self.columns(COLUMNS.keys() - {geometry.field for geometry in GEOMETRIES[1:]}, rows)
        plain.update(self.shapes(rows, index, geometries))
        return Instances(**plain, class_map=self.class_map)

    def shapes(self, rows: slice | Ints, image: int, geometries: Iterable[Geometry]) -> dict[str, Column]:
        """Of some of an image's objects, the columns of those geometries beyond boxes, as `Instances` has them."""
        stored = self.columns((geometry.field for geometry in geometries if geometry is not BOXES), rows)
        size = self.size(image)
        return {name: own.unpack(size) if isinstance(own, MaskStore) else own for name, own in stored.items()}

    def labels(self, geometries: Sequence[Geometry] = GEOMETRIES) -> list[Instances]:
        """The objects of every image."""
        return [self.objects(index, geometries) for index in range(len(self))]

    def scorable(self, index: int, found: Instances) -> Bools:
        """(N,) the predictions in an image that its labels can tell right or wrong, as in LVIS (Gupta et al., 2019)."""
        if self.unlabelled is None:
            return np.ones(len(found), bool)
        truth = self.objects(index, ())
        fits = (box_ious(found.boxes, truth.boxes) >= 0.5) & (found.classes[:, None] == truth.classes)
        return np.asarray(~self.unlabelled[index, found.classes] | fits.any(axis=1))

    def take(self, indices: Sequence[int] | Ints) -> "Split":
        """These images, in this order."""
        images = np.asarray(indices, np.int64)
        counts = np.diff(self.offsets)[images]
        offsets = offsets_of(counts)
        rows = np.arange(offsets[-1]) + (self.offsets[:-1][images] - offsets[:-1]).repeat(counts)
        ids = None if self.image_ids is None else [self.image_ids[index] for index in images.tolist()]
        return self._with_rows(rows, offsets, image_ids=ids, **self.columns(_PER_IMAGE, images))

    def keep_objects(self, kept: Bools) -> "Split":
        """The same images with only some of the N objects."""
        return self._with_rows(np.flatnonzero(kept), offsets_of(kept)[self.offsets])

    def with_owners(self, owners: Ints) -> "Split":
        """The same images, with the N objects given to these."""
        return self._with_rows(owners.argsort(kind="stable"), offsets_of(np.bincount(owners, minlength=len(self))))

    def with_classes(self, class_map: ClassMap) -> "Split":
        """Indexed by another map's names, without the objects whose class it lacks. Its new classes are unlabelled."""
        indices = self.class_map.indices_in(class_map)
        unlabelled, classes = np.ones((len(self), len(class_map)), bool), indices[self.classes]
        unlabelled[:, indices[indices >= 0]] = False if self.unlabelled is None else self.unlabelled[:, indices >= 0]
        moved = replace(self, class_map=class_map, classes=classes, unlabelled=unlabelled if unlabelled.any() else None)
        own, wanted = self.class_map.skeleton, class_map.skeleton
        points = renamed_points(self.keypoints, own, wanted) if self.keypoints is not None and own and wanted else None
        return replace(moved, keypoints=points).keep_objects(classes >= 0)

    def with_white_level_of(self, decoding: Decoding) -> "Split":
        """Deep images scaled as a model expects. Rotation stays as it is, since the labels were drawn with it."""
        return replace(self, decoding=msgspec.structs.replace(decoding, apply_exif=self.decoding.apply_exif))

    def fingerprint(self) -> dict[str, str]:
        """Digests that tell, part by part, whether this is still the same data. Moving the folder changes none."""
        columns = self.columns((*_FINGERPRINTED, *(own.field for own in GEOMETRIES[1:])), slice(None)).values()
        labels = (own.contents() if isinstance(own, MaskStore) else [own.astype("<f8").tobytes()] for own in columns)
        return {
            "classes": _digest([msgspec.json.encode(self.class_map)]),
            "image names": _digest(os.path.basename(file) for file in self.files.tolist()),  # noqa: PTH119
            "image sizes": _digest([self.sizes.astype("<i8").tobytes()]),
            "labels": _digest(chain.from_iterable(labels)),
            **({} if self.unlabelled is None else {"unlabelled classes": _digest([self.unlabelled.tobytes()])}),
        }

    def columns(self, names: Iterable[str], which: slice | Ints) -> dict[str, Any]:
        """Some entries of each of those fields that is set."""
        return {name: column[which] for name in names if (column := getattr(self, name, None)) is not None}

    def _with_rows(self, rows: Ints, offsets: Ints, **changes: Any) -> "Split":
        split = replace(self, offsets=offsets, **self.columns(COLUMNS, rows), **changes)
        unused: dict[str, Any] = {own.field: None for own in GEOMETRIES[1:] if not split.present(own).any()}
        return replace(split, **unused)


@dataclass(frozen=True, eq=False)
class Dataset:
    format: str
    class_map: ClassMap
    splits: dict[str, Split]
    """By the names `train`, `val` and `test`, or `all` for a set with no splits."""
    findings: tuple[Finding, ...] = ()
    """Every repair, skip and choice that reading made."""
    spare_images: tuple[str, ...] = ()
    """Stills that lie in the set and were left out for having no labels. A model may label them for training."""
    withheld_images: tuple[str, ...] = ()
    """Those that may not be trained on, as they seem to be for validation or testing."""
    held_out: tuple[str, ...] = ()
    """Of several sets: the digest of the images' names in each part of `val` that one of them gave up for it."""
    description: str = ""
    """Who or what made the labels, for the formats that have a place to say so."""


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
