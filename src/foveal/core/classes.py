"""The classes of a data set or a model."""

from collections.abc import Iterable

import msgspec
import numpy as np

from foveal.core.arrays import Ints


class ClassMap(msgspec.Struct, frozen=True):
    """Inside Foveal a class is its index here; users see its name and the id that their labels gave it."""

    names: tuple[str, ...]
    ids: tuple[int, ...]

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
        """For each class, the index of the one with its name in `other`, or -1."""
        if self.names == other.names:
            return np.arange(len(self))
        by_name = {name: index for index, name in enumerate(other.names)}
        return np.array([by_name.get(name, -1) for name in self.names], np.int64)


ANY_OBJECT = ClassMap(("object",), (1,))
"""The one class of what is class-agnostic."""
