"""Labels as a reader finds them, before any repair."""

import math
import struct
import unicodedata
from array import array
from collections.abc import Iterable, Sequence
from types import EllipsisType
from typing import Any

import msgspec
import numpy as np
from numpy.typing import ArrayLike, NDArray

from foveal.core.errors import InputError
from foveal.core.messages import counted
from foveal.geometry.masks import Rle
from foveal.geometry.skeleton import Skeleton
from foveal.labels.findings import Code, Finding
from foveal.labels.intake.documents import REPAIR
from foveal.labels.intake.folder import Folder, name_of, stem_of
from foveal.labels.intake.image_search import ImageSearch, Match, image_stem
from foveal.labels.intake.points import LoosePoint, Points
from foveal.labels.intake.shapes import box_around, box_of_keypoints
from foveal.labels.mask_store import MaskStoreBuilder
from foveal.labels.sequences import VideoSequence
from foveal.media.images import MAX_PIXELS, ImageHeader, ImageTooLargeError, read_header

RECORD = np.dtype(
    [
        *((name, "<i8") for name in ("image", "label", "row", "track_id")),
        ("box", "<f8", 4),
        *((name, "<f8") for name in ("area", "score")),
        *((name, "?") for name in ("has_box", "crowd", "region", "fractions")),
    ]
)
_pack = struct.Struct("<4q6d4?").pack
_NO_BOX = (0.0, 0.0, 0.0, 0.0)


def clean_name(name: str) -> str:
    return unicodedata.normalize("NFC", name.replace("\xa0", " ").strip())


class DraftImage(msgspec.Struct, gc=False):
    label_file: str
    written: str
    """Its name or path in the labels."""
    split: str | None
    declared: tuple[int, int] | None
    """The height and width that the labels state."""
    match: Match | None
    header: ImageHeader | None = None
    """None for an image that is missing or broken."""
    problem: str | None = None
    """Why it is broken."""
    id: int | str | None = None
    sequence: int = -1
    frame: int = 0
    labelled: bool = True
    """False where nothing but objects would show that it was looked at, as it has not even an empty label file."""
    listed: bool = False
    """Whether its file lists every image, even those that nobody has looked at."""
    left_out: bool = False
    incomplete: tuple[str, ...] = ()
    """The classes of which it may show objects that have no label."""
    absent: tuple[str, ...] | None = None
    """If given, the only classes with no objects here that it is known not to show."""

    @property
    def renamed(self) -> bool:
        """Whether it was found under another name than the labels give."""
        if not self.match:
            return False
        name, found = name_of(self.written.replace("\\", "/")), name_of(self.match.path)
        return name not in (spellings := (found, stem_of(found))) and clean_name(name) not in map(clean_name, spellings)


class Draft:
    """Readers add images, classes and objects; `assemble` makes a `Dataset` of them."""

    def __init__(
        self, folder: Folder, images: Folder | None = None, apply_exif: bool = True, legacy_shapes: bool = False
    ) -> None:
        self.folder, self.search = folder, ImageSearch(folder, images)
        self.apply_exif = apply_exif
        """As far as is known before the labels are read."""
        self.legacy_shapes = legacy_shapes
        """Whether to read as Foveal 0.1 did, whose runs record rotated boxes as polygons, and no keypoints."""
        self.findings: list[Finding] = []
        self.images: list[DraftImage] = []
        self.sequences: list[VideoSequence] = []
        self.labels: dict[str, int] = {}
        """Each class name's number, until the classes are put in order."""
        self.class_ids: dict[int, int] = {}
        """By that number, the user's id."""
        self.class_aliases: dict[int, int] = {}
        self.set_aside: set[str] = set()
        """Images that the reader has accounted for without adding them."""
        self.unlabelled: dict[str, str | None] = {}
        """The stills that were left out for having no labels, with their splits."""
        self.row_noun = "object"
        """What an object's `row` counts in its file."""
        self.masks = MaskStoreBuilder()
        self.mask_sizes: dict[int, tuple[int, int]] = {}
        """By image, the height and width of its run-length masks."""
        self.corners: dict[int, array[float]] = {}
        """By object, a rotated box's x, y, x, y, ..."""
        self.keypoints: dict[int, Points] = {}
        """By object."""
        self.loose_points: list[LoosePoint] = []
        self.class_points: dict[int, Skeleton] = {}
        """By label, what the files declare."""
        self.skeleton: Skeleton | None = None
        """Of all classes, once the keypoints are settled."""
        self._records = bytearray()

    def report(self, code: Code, file: str | None, message: str, count: int = 1) -> None:
        self.findings.append(code.at(file, message, count))

    def has_found(self, code: Code) -> bool:
        return any(finding.code == code.slug for finding in self.findings)

    def label(self, name: str, file: str, class_id: int | None = None) -> int:
        """The number of the class with this name. A class keeps the first id that it is given."""
        if (known := self.labels.get(name)) is None:
            name = clean_name(name)
            if not name:
                raise InputError("a class has no name", REPAIR, file)
            known = self.labels.setdefault(name, len(self.labels))
        if class_id is not None:
            if abs(class_id) >= 2**63:
                raise InputError(f"the id of {name!r} is too large", REPAIR, file)
            self.class_ids.setdefault(known, class_id)
        return known

    def add_image(
        self,
        label_file: str,
        written: str,
        split: str | None,
        declared: tuple[float, float] | None = None,
        match: Match | EllipsisType | None = ...,
        **fields: Any,
    ) -> int:
        """The image is looked for unless `match` is given. A declared height or width of 0 counts as none."""
        size = None
        if declared and declared[0] >= 1 and declared[1] >= 1:
            if declared[0] * declared[1] > MAX_PIXELS:
                raise ImageTooLargeError(label_file, f"image {written!r}")
            size = round(declared[0]), round(declared[1])
        if match is ...:
            match = self.search.find(written, label_file, split)
        image = DraftImage(label_file, written, split, size, match, **fields)
        if match:
            try:
                image.header = read_header(match.path)
            except ImageTooLargeError:
                raise
            except InputError as error:
                image.problem = error.cause
        self.images.append(image)
        return len(self.images) - 1

    def is_spare(self, file: str, names: Iterable[str]) -> bool:
        """Whether a file in no split repeats images of the splits so far, as one for the whole set does. Says so."""
        own, known = set(map(image_stem, names)), {image_stem(image.written) for image in self.images if image.split}
        if own <= known:
            self.report(Code.LABELS_UNUSED, file, "other files give the splits")
        elif own & known:
            message = f"is left out, with {counted(len(own - known), 'image')} that no split has"
            self.report(Code.OUTSIDE_SPLITS, file, message, len(own - known))
        return own <= known or bool(own & known)

    def leave_out(self, image: DraftImage) -> None:
        """With its objects, and without a finding."""
        if image.match:
            self.set_aside.add(image.match.path)
        image.match = image.header = image.declared = image.split = None
        image.left_out = True

    def add_object(
        self,
        image: int,
        label: int,
        row: int,
        box: Sequence[float] | None = None,
        rings: Sequence[list[float]] = (),
        rle: Rle | None = None,
        crowd: bool = False,
        area: float = math.nan,
        score: float = math.nan,
        track_id: int = -1,
        fractions: bool = False,
        region: bool = False,
        keypoints: Points | None = None,
    ) -> None:
        """`box` is x1, y1, x2, y2, or the four corners of a rotated box. Corners and rings are x, y, x, y, ...

        The box is by default the mask's, or else the keypoints'. With `fractions`, coordinates are shares of the
        image's width and height.
        """
        index = len(self._records) // RECORD.itemsize
        if box and len(box) == 8:
            if self.legacy_shapes:
                rings, box = [*rings, list(box)], None
            else:
                self.corners[index], box = array("d", box), box_around(box)
        if keypoints and not self.legacy_shapes:
            self.keypoints[index] = keypoints
            if not (box or any(rings) or rle) and (box := box_of_keypoints(keypoints.values)):
                self.report_object(Code.BOX_FROM_KEYPOINTS, image, row, "has no box")
        for ring in rings:
            if len(ring) < 6 or len(ring) % 2:
                box, rings = self._without_bad_rings(image, row, box, rings)
                break
        if rle is not None:
            if (size := self.mask_sizes.setdefault(image, (rle.height, rle.width))) != (rle.height, rle.width):
                raise self.wrong_mask_size(image, (rle.height, rle.width), size)
            box = rle.box().tolist() if box is None else box
        if abs(track_id) >= 2**63:
            raise InputError("a track id is too large", REPAIR, self.images[image].label_file)
        self.masks.add(rings, rle.counts if rle else "")
        flags = bool(box), crowd, region, fractions
        self._records += _pack(image, label, row, track_id, *(box or _NO_BOX), area, score, *flags)

    def add_boxes(self, count: int, **columns: ArrayLike) -> None:
        """Many objects with no masks at once, by the fields of `RECORD`."""
        records = np.zeros(count, RECORD)
        for name, column in ({"track_id": -1, "area": np.nan, "score": np.nan, "has_box": True} | columns).items():
            records[name] = column
        for _ in range(count):
            self.masks.add()
        self._records += records.tobytes()

    def add_ignore_region(self, image: int, row: int, box: Sequence[float]) -> None:
        """A crowd of every class so far, which `crowds_as_objects` leaves one."""
        for label in self.labels.values():
            self.add_object(image, label, row, box, crowd=True, region=True)

    def records(self) -> NDArray[np.void]:
        """(N,) of `RECORD`. No object can be added afterwards."""
        return np.frombuffer(self._records, RECORD)

    def size_so_far(self, image: int) -> tuple[int, int] | None:
        """Height and width, for shapes that have to be drawn as they are read."""
        entry = self.images[image]
        return entry.declared or (entry.header.size(self.apply_exif) if entry.header else None)

    def report_object(self, code: Code, image: int, row: int, message: str) -> None:
        self.report(code, self.images[image].label_file, f"{self.row_noun} {row}: {message}")

    def wrong_mask_size(self, image: int, mask: Sequence[int], actual: Sequence[int]) -> InputError:
        entry = self.images[image]
        cause = f"a mask is {mask[1]} x {mask[0]}, but its image {entry.written!r} is {actual[1]} x {actual[0]}"
        return InputError(cause, "Export the masks at the images' size.", entry.label_file)

    def _without_bad_rings(
        self, image: int, row: int, box: Sequence[float] | None, rings: Sequence[list[float]]
    ) -> tuple[Sequence[float] | None, list[list[float]]]:
        good = [ring for ring in rings if len(ring) >= 6 and not len(ring) % 2]
        if len(good) < sum(map(bool, rings)):
            self.report_object(Code.MASK_INVALID, image, row, "a ring has under three points, or half a point")
        xs, ys = ([value for ring in rings for value in ring[axis::2]] for axis in (0, 1))
        if box is None and not good and ys:
            box = min(xs), min(ys), max(xs), max(ys)
        return box, good
