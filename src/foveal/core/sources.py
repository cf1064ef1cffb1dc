"""The paths of the one data set or the several that a command is given."""

import os
from collections.abc import Sequence

from foveal.core.errors import InputError
from foveal.core.files import PathLike

Sources = PathLike | Sequence[PathLike]


def paths_of(sources: Sources) -> tuple[str, ...]:
    paths = [sources] if isinstance(sources, str | os.PathLike) else sources
    if not paths:
        raise InputError("the list of data sets is empty", "Name one folder or label file, or more.")
    return tuple(dict.fromkeys(os.fspath(path) for path in paths))


def name_of_sets(sources: Sources) -> str:
    """For messages."""
    return " + ".join(paths_of(sources))
