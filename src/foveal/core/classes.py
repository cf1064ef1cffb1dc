"""The classes of a data set or a model."""

from collections.abc import Iterable

import msgspec
import numpy as np

from foveal.geometry.arrays import Ints
from foveal.geometry.skeleton import Skeleton

VOC_SPELLINGS = {
    "aeroplane": "airplane",
    "diningtable": "dining table",
    "motorbike": "motorcycle",
    "pottedplant": "potted plant",
    "sofa": "couch",
    "tvmonitor": "tv",
}
"""COCO's names for the six classes that Pascal VOC calls otherwise."""


class ClassMap(msgspec.Struct, frozen=True, omit_defaults=True):
    """Inside Foveal a class is its index here; users see its name and the id that their labels gave it."""

    names: tuple[str, ...]
    ids: tuple[int, ...]
    skeleton: Skeleton | None = None
    """The classes' keypoints, where they have any."""

    def __post_init__(self) -> None:
        if len(self.names) != len(self.ids):
            raise ValueError(f"{len(self.names)} class names do not fit {len(self.ids)} ids")

    @classmethod
    def numbered(cls, names: Iterable[str]) -> "ClassMap":
        """Ids count from 0, in the order given."""
        ordered = tuple(names)
        return cls(ordered, tuple(range(len(ordered))))

    def __len__(self) -> int:
        return len(self.names)

    def indices_in(self, other: "ClassMap") -> Ints:
        """For each class, the index of the one with its name in `other`, or -1. VOC's spellings match COCO's."""
        if self.names == other.names:
            return np.arange(len(self))
        by_name = {name: index for index, name in enumerate(other.names)}
        for one, another in VOC_SPELLINGS.items():
            if (one in by_name) != (another in by_name) and not {one, another} <= set(self.names):
                by_name[one] = by_name[another] = by_name.get(one, by_name.get(another, -1))
        return np.array([by_name.get(name, -1) for name in self.names], np.int64)


ANY_OBJECT = ClassMap(("object",), (1,))
"""The one class of what is class-agnostic."""
