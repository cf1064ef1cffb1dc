"""Labelled images, with the labels in flat arrays: compact, quick to send to workers, and never copied on write."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from foveal.core.arrays import Bools, Floats, Ints, Pixels
from foveal.core.classes import ClassMap
from foveal.core.images import Decoding, read_image
from foveal.core.instances import Instances


@dataclass(frozen=True, eq=False)
class Split:
    """I images and their N objects. Image i owns objects `offsets[i]` to `offsets[i + 1]`."""

    class_map: ClassMap
    files: NDArray[np.bytes_]
    """(I,) absolute paths, in the file system's encoding."""
    sizes: Ints
    """(I, 2) height and width, as decoded."""
    offsets: Ints
    """(I + 1,)."""
    boxes: Floats
    """(N, 4)."""
    classes: Ints
    crowd: Bools
    areas: Floats
    image_ids: Sequence[int | str] | None = None
    """The ids that the labels give the images, where they do."""
    decoding: Decoding = field(default_factory=Decoding)

    def __len__(self) -> int:
        return len(self.files)

    def path(self, index: int) -> Path:
        return Path(self.files[index].decode(errors="surrogateescape"))

    def image(self, index: int) -> Pixels:
        return read_image(self.path(index), self.decoding)

    def objects(self, index: int) -> Instances:
        span = slice(self.offsets[index], self.offsets[index + 1])
        return Instances(
            self.boxes[span], self.classes[span], crowd=self.crowd[span], areas=self.areas[span], class_map=self.class_map
        )

    def fingerprint(self) -> dict[str, str]:
        """Digests that tell, part by part, whether this is still the same data. Moving the folder changes none."""
        return {"labels": hashlib.sha256(self.boxes.tobytes()).hexdigest()[:16]}


@dataclass(frozen=True, eq=False)
class Dataset:
    format: str
    class_map: ClassMap
    splits: dict[str, Split]
    """By the names `train`, `val` and `test`, or `all` for a set with no splits."""
