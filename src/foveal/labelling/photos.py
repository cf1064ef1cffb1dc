"""The unlabelled images that a user names."""

import glob
import hashlib
import os
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from foveal.core.decoding import Decoding
from foveal.core.errors import InputError
from foveal.core.messages import counted, note, warn
from foveal.labels.model_labelled import SUMMARY_FILE
from foveal.media.images import (
    DEEP_IMAGES_SAMPLED,
    UNREADABLE_SUFFIXES,
    is_image_file,
    is_junk,
    read_header,
    read_range,
)

_RUN_MARKS = ("discovery.json", "metrics.jsonl")


class Photos(NamedTuple):
    root: Path
    names: list[str]
    """Below the root, with forward slashes. Some may turn out not to be readable."""

    def fingerprint(self) -> str:
        """Of the names and the lengths of the files. Moving the folder does not change it."""
        digest = hashlib.sha256()
        for name in self.names:
            with suppress(OSError):
                digest.update(os.fsencode(f"{name}\0{(self.root / name).stat().st_size}\0"))
        return digest.hexdigest()[:16]

    def decoding(self) -> Decoding:
        """With levels, if some of a sample have more than 8 bits. Bands that these leave out get a warning."""
        ranges, left_out = [], {}
        for name in self.names[:: -(-len(self.names) // DEEP_IMAGES_SAMPLED)]:
            with suppress(InputError):
                if (header := read_header(self.root / name)).left_out:
                    left_out[header.left_out] = name
                if header.deep:
                    ranges.append(read_range(self.root / name))
        for which, name in left_out.items():
            warn(f"In {name} and any image like it, {which}.")
        if not ranges:
            return Decoding()
        decoding = Decoding().holding(ranges)
        note(f"Images have more than 8 bits: {decoding.scaling()}.")
        return decoding


def find_photos(source: Path, *, with_copies: bool = False) -> Photos:
    """In a folder or matching a glob, without the pictures that Foveal's own runs there have drawn.

    `with_copies` takes in the images of the sets that `label` and `pick` have written there.
    """
    pattern = glob.escape(str(source)) if source.is_file() else str(source)
    found = list(source.rglob("*") if source.is_dir() else map(Path, glob.glob(pattern, recursive=True)))  # noqa: PTH207
    marks = _RUN_MARKS if with_copies else (*_RUN_MARKS, SUMMARY_FILE)
    paths = [path for path in found if is_image_file(path) or path.suffix.lower() in UNREADABLE_SUFFIXES]
    if paths:
        root = source if source.is_dir() else Path(os.path.commonpath([path.parent for path in paths]))
        is_run = cache(lambda folder: any((root / folder / mark).exists() for mark in marks))
        below = [path.relative_to(root) for path in paths if not path.is_dir()]
        below = [path for path in below if not any(map(is_junk, path.parts))]
        own = [path for path in below if not any(map(is_run, path.parents[:-1]))]
        if len(own) < len(below):
            note(f"Left out {counted(len(below) - len(own), 'picture')} in the folders of Foveal's own runs.")
        if own:
            return Photos(root, [path.as_posix() for path in sorted(own)])
    if source.exists():
        cause = "holds no images" if source.is_dir() else "is not an image"
    else:
        cause = "matches no images" if glob.has_magic(str(source)) else "does not exist"
    raise InputError(cause, "Name a folder of images, or a glob such as 'photos/*.jpg'.", source)
