"""The one record of the objects in an image."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from foveal.core.classes import ClassMap
from foveal.geometry import BOXES, GEOMETRIES
from foveal.geometry.arrays import Bools, Column, Floats, Ints, Pixels, Size
from foveal.geometry.boxes import centred_in, clip_boxes
from foveal.geometry.protocol import Geometry
from foveal.geometry.warps import Warp

if TYPE_CHECKING:
    import supervision

COLUMNS: dict[str, tuple[type, tuple[int | None, ...]]] = {
    **{geometry.field: (geometry.dtype, geometry.shape) for geometry in GEOMETRIES},
    "classes": (np.int64, ()),
    "scores": (np.float32, ()),
    "track_ids": (np.int64, ()),
    "crowd": (np.bool_, ()),
    "areas": (np.float32, ()),
    "embeddings": (np.float32, (None,)),
    "ignored_classes": (np.bool_, (None,)),
}
"""Each per-object field's type, and the shape of one object's entry (None: any length)."""


@dataclass(frozen=True, eq=False)
class Frame:
    """The image that objects were found in. One read from a file is not kept in memory, but read again to draw."""

    width: int
    height: int
    source: Path | Pixels | None
    decode: Callable[[Path], Pixels] | None = None
    """How its file was read."""
    name: str | None = None
    """Of a video's frame, the file or stream that it came from."""
    number: int | None = None
    seconds: float | None = None
    skipped: int = 0
    """Of a live source, the frames' worth of time that was passed over before this one, for a tracker's `skip`."""
    time: datetime | None = None
    """When a live source's frame arrived."""

    @property
    def file(self) -> str | None:
        """What results call it."""
        name = self.name or (str(self.source) if isinstance(self.source, Path) else None)
        return name and name.encode(errors="backslashreplace").decode()

    def moment(self) -> dict[str, Any]:
        """Its `seconds` and `time` as results give them, where it has them."""
        seconds = {} if self.seconds is None else {"seconds": round(self.seconds, 3)}
        return seconds | ({"time": self.time.isoformat(timespec="milliseconds")} if self.time else {})

    def pixels(self) -> Pixels:
        if self.source is None:
            raise ValueError("a video's frames are not kept: pass the image to draw(), or use Model.stream")
        if not isinstance(self.source, Path):
            return self.source
        assert self.decode is not None
        return self.decode(self.source)


@dataclass(frozen=True, eq=False, repr=False)
class Instances:
    """N objects. All fields share that length and are indexed together: `found[found.scores > 0.5]`."""

    boxes: Floats
    """(N, 4) x1, y1, x2, y2 in pixels."""
    classes: Ints
    """(N,) indices into the class map."""
    scores: Floats | None = None
    masks: NDArray[np.object_] | None = None
    """(N,) `Polygons` or `Rle`, and None for an object that has only a box. Predicted masks are `Rle`."""
    track_ids: Ints | None = None
    crowd: Bools | None = None
    """(N,) ignore regions: neither objects nor background, in training and in scores."""
    areas: Floats | None = None
    """(N,) the areas by which scores call objects small, medium or large, where they are not the boxes'."""
    embeddings: Floats | None = None
    """(N, D)."""
    ignored_classes: Bools | None = None
    """(N, K) in training, the classes that are not labelled inside each box. A crowd with any ignores only those."""
    class_map: ClassMap | None = None
    frame: Frame | None = None
    limit_reached: bool = False
    """Whether the model reported as many objects as it can, so that the image may hold more."""
    keypoints: Floats | None = None
    """(N, K, 3) x, y, and a label's visibility or a prediction's confidence. `class_map.skeleton` names the K."""
    rotated_boxes: Floats | None = None
    """(N, 5) centre x and y, width, height, and the angle in radians, clockwise. Zeros where an object has none."""

    def __post_init__(self) -> None:
        count = len(self.boxes)
        for name, given in self.columns().items():
            dtype, entry = COLUMNS[name]
            array: NDArray[Any] = np.asarray(given, dtype)
            if name == "boxes" and not array.size:
                array = array.reshape(0, 4)
            expected = (count, *entry)
            if array.ndim != len(expected) or any(
                size not in (None, got) for size, got in zip(expected, array.shape, strict=True)
            ):
                raise ValueError(f"{name} has shape {array.shape}, but {count} objects need {expected}")
            object.__setattr__(self, name, array)

    @classmethod
    def empty(cls) -> Instances:
        return cls(np.zeros((0, 4)), np.zeros(0, np.int64))

    @classmethod
    def concatenate(cls, parts: Sequence[Instances]) -> Instances:
        """All objects in order. The parts that hold any must have the same fields."""
        filled = [part for part in parts if len(part)]
        if len(filled) < 2:
            return filled[0] if filled else parts[0] if parts else cls.empty()
        columns = [part.columns() for part in filled]
        if differing := {name for other in columns for name in columns[0].keys() ^ other.keys()}:
            raise ValueError(f"only some of the parts have {', '.join(sorted(differing))}")
        return filled[0].replace(**{name: np.concatenate([part[name] for part in columns]) for name in columns[0]})

    def columns(self) -> dict[str, Column]:
        """The per-object fields that are set."""
        return {name: array for name in COLUMNS if (array := getattr(self, name)) is not None}

    @property
    def geometries(self) -> tuple[Geometry, ...]:
        skeleton = None if self.class_map is None else self.class_map.skeleton
        return tuple(own.of(skeleton) for own in GEOMETRIES if getattr(self, own.field) is not None)

    def column(self, geometry: Geometry) -> Column:
        """Its field or, where that is None, absent entries."""
        column: Column | None = getattr(self, geometry.field)
        return geometry.absent(len(self)) if column is None else column

    def boxes_only(self) -> Instances:
        return self.replace(**{geometry.field: None for geometry in self.geometries[1:]})

    def compact(self, size: Size) -> Instances:
        """In the forms that take the least memory, for an image of this height and width."""
        return self.replace(**{own.field: own.compact(self.column(own), size) for own in self.geometries})

    def warp(self, warp: Warp) -> Instances:
        """The objects that show in the warp's target, with every geometry in its pixels.

        Where a label was cut or slanted its box's corners say little, and its outline gives the box instead.
        """
        boxes = BOXES.warp(self.boxes, warp)
        shows = (boxes[:, 2:] > boxes[:, :2]).all(axis=1)
        if warp.centred_only:
            shows &= centred_in(self.boxes, warp.window) | self.is_crowd
        columns = {name: column[shows] for name, column in self.columns().items()}
        boxes, kept = boxes[shows], np.ones(len(columns["boxes"]), bool)
        for geometry in self.geometries[1:]:
            before = columns[geometry.field]
            after = columns[geometry.field] = geometry.warp(before, warp, boxes)
            if geometry.outlines and not warp.restores:
                whole = np.abs(warp.hulls(columns["boxes"]) - boxes).max(axis=1) < 0.5
                remains = geometry.present(after)
                loose = geometry.present(before) & ~(whole & (warp.upright | ~remains))
                boxes[loose] = clip_boxes(geometry.bounds(after[loose]), (0, 0, *warp.size[::-1]))
                kept &= remains | ~loose
        moved = self.replace(**columns | {"boxes": boxes, "areas": None})
        return moved if kept.all() else moved[kept]

    def __len__(self) -> int:
        return len(self.boxes)

    def __getitem__(self, which: int | slice | Sequence[int] | NDArray[Any] | np.bool_) -> Instances:
        index = [which] if isinstance(which, int | np.integer) else which
        return self.replace(**{name: array[index] for name, array in self.columns().items()})

    def replace(self, **fields: Any) -> Instances:
        """A copy with some fields changed."""
        return replace(self, **fields)

    @property
    def is_crowd(self) -> Bools:
        """(N,) `crowd`, or all false."""
        return np.zeros(len(self), bool) if self.crowd is None else self.crowd

    @property
    def confidence(self) -> Floats:
        """(N,) `scores`, or all 1."""
        return np.ones(len(self)) if self.scores is None else self.scores

    @property
    def tracks(self) -> Ints:
        """(N,) `track_ids`, or all -1, which is no track."""
        return np.full(len(self), -1) if self.track_ids is None else self.track_ids

    @property
    def regions(self) -> Floats:
        """(R, 4) the boxes of the crowds that ignore every class."""
        is_partial = np.False_ if self.ignored_classes is None else self.ignored_classes.any(axis=1)
        return self.boxes[self.is_crowd & ~is_partial]

    def without_crowds(self) -> Instances:
        return self if self.crowd is None else self[~self.crowd].replace(crowd=None)

    @property
    def names(self) -> NDArray[np.str_]:
        """(N,) class names, to filter by: `found[found.names == "cat"]`."""
        if self.class_map is None:
            return self.classes.astype(str)
        return np.array(self.class_map.names)[self.classes]

    def draw(
        self, image: Pixels | None = None, *, fill: bool = True, captions: bool = True, bgr: bool = False
    ) -> Pixels:
        """The objects drawn on a copy of an RGB image: by default, the one that they were found in.

        Without `fill`, masks are only outlined. With `bgr`, the image given and the one returned are in OpenCV's order.
        """
        from foveal.core.drawing import draw_instances

        if image is None:
            if self.frame is None:
                raise ValueError("these objects do not know their image: pass it to draw()")
            image = self.frame.pixels()
        elif bgr:
            image = image[..., ::-1]
        picture = draw_instances(image, self, fill=fill, captions=captions)
        return np.ascontiguousarray(picture[..., ::-1]) if bgr else picture

    def to_json(self) -> str:
        """As a line of `foveal predict --json`. Objects on a track also have a `track_id`."""
        from foveal.core.results import json_line

        return msgspec.json.encode(json_line(self)).decode()

    def to_supervision(self) -> supervision.Detections:
        """For the `supervision` package, with the class ids of the labels. `data` has the other geometries."""
        from foveal.core.results import supervision_detections

        return supervision_detections(self)

    def _repr_jpeg_(self) -> bytes | None:
        if self.frame is None or self.frame.source is None:
            return None
        return Image.fromarray(self.draw())._repr_jpeg_()

    def summary(self) -> str:
        """'12 RBC, 1 WBC'."""
        counts = Counter(self.names.tolist()).most_common()
        return ", ".join(f"{count} {name}" for name, count in counts) or "no objects"

    def __repr__(self) -> str:
        return f"<Instances: {self.summary()}>"
