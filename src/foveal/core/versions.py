"""Reading the documents that Foveal stores, each of which states the version of its format."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from foveal.core.errors import InputError, first_line

S = TypeVar("S", bound=msgspec.Struct)


def decode_versioned(
    document: str | bytes | Mapping[str, Any], kind: type[S], newest: int, path: Path, remedy: str, **nested: int
) -> S:
    """JSON, or a tree that is already parsed, whose `format` is at most `newest`. `remedy` is for a damaged one.

    `nested` gives, by their keys, the newest formats of the documents inside it.
    """
    try:
        tree = document if isinstance(document, Mapping) else msgspec.json.decode(document, type=dict[str, Any])
        for part, limit in [(tree, newest), *((tree.get(key), limit) for key, limit in nested.items())]:
            if isinstance(part, Mapping) and isinstance(found := part.get("format"), int) and found > limit:
                raise InputError(f"has format {found}, which a newer Foveal wrote", "Upgrade Foveal.", path)
        return msgspec.convert(tree, kind, str_keys=True)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise InputError(f"is damaged, or is not as Foveal wrote it ({first_line(error)})", remedy, path) from error
