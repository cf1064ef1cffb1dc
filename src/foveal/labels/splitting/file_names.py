"""What files' names tell: which are copies of one photo, and which are numbered in a series."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from foveal.geometry.arrays import Ints
from foveal.labels.dataset import Split
from foveal.labels.groups import grouped

# What Roboflow, file managers and augmentation scripts append to the name of a copy.
_COPY_MARKS = re.compile(
    r"(_(jpe?g|png|bmp|webp|tiff?)(\.rf\.[0-9a-z]+)?|\.rf\.[0-9a-z]+|[ _-]+copy( ?\(?\d+\)?)?"
    r"|[_-](aug(mented)?|[hv]?flip(ped)?|rot(ated)?)[_-]?\d*)$"
)
_DATE = r"(?:19|20)\d\d[-_.]?[01]\d[-_.]?[0-3]\d\D{1,4}"
_TIME = r"\d\d[-_.:h]?[0-5]\d[-_.:m]?[0-5]\d"
_NUMBER = re.compile(
    rf"(?=\d)({_DATE}{_TIME}(?:[-_.]?\d+)?|\d\d(?:[-_.:hm][0-5]\d){{2}}(?:[-_.]\d+)?(?!\d)|\d+(?:\.\d+)?)"
)
_VIDEO_WORDS = re.compile(r"frame|(?<![a-z])(frm|vid(eo)?|clip|seq(uence)?|mp4|avi|mov|mkv|webm)(?![a-z])")
_HASH = r"[0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12}|[0-9a-z]{6,}"
_HASHED_ENDS = (
    re.compile(rf"(?P<hash>{_HASH})[-_./ ]+(?P<rest>.*\d.*)"),
    re.compile(rf"(?P<rest>.*?\d.*?)[-_./ ]+(?P<hash>{_HASH})"),
)
_MOST_CAMERAS = 4


class Name(NamedTuple):
    folder: str
    photo: str
    """What the file shares with its exported and augmented copies."""


class Series(NamedTuple):
    """Images that differ in name only by a counter or a time, in its order."""

    name: str
    images: Ints
    numbers: NDArray[np.float64]


def photo_name(stem: str) -> str:
    name, marks = stem.casefold(), 1
    while marks:
        name, marks = _COPY_MARKS.subn("", name)
    return name


def names_of(split: Split) -> list[Name]:
    """Where many folders each hold an `image.jpg` and nothing like it, the folders name the photos."""
    parts = (os.fsdecode(file).replace(os.sep, "/").rpartition("/") for file in split.files.tolist())
    names = [Name(folder, photo_name(name.rpartition(".")[0] or name)) for folder, _, name in parts]
    paths = _paths_of_loners(names)
    uses = Counter(name.photo for name in paths)
    return [paths[name] if name in paths and uses[name.photo] > _MOST_CAMERAS else name for name in names]


def as_frames(names: Sequence[Name]) -> list[Name]:
    """Without what sets each frame of a clip apart: a folder of its own, or a hash before or after its name."""
    paths = _paths_of_loners(names)
    names = [paths.get(name, name) for name in names]
    for pattern in _HASHED_ENDS:
        matches = filter(None, map(pattern.fullmatch, {name.photo for name in names}))
        by_length = grouped(matches, lambda match: len(match["hash"]))
        rests = {match[0]: match["rest"] for group in by_length.values() if _are_hashed(group) for match in group}
        names = [Name(folder, rests.get(photo, photo)) for folder, photo in names] if rests else names
    return names


def _paths_of_loners(names: Sequence[Name]) -> dict[Name, Name]:
    """The names that no other in their folder is numbered like, with their paths in the set as their names."""
    if len(folders := {name.folder for name in names}) < 2:
        return {}
    root = "/".join(os.path.commonprefix([folder.split("/") for folder in folders]))  # noqa: RUF071 (whole names)
    kinds = {name: (name.folder, re.sub(r"\d+", "0", name.photo)) for name in names}
    counts = Counter(kinds.values())
    loners = (name for name, kind in kinds.items() if counts[kind] == 1)
    return {name: Name(root, "/".join(name)[len(root) + 1 :].casefold()) for name in loners}


def _are_hashed(names: Sequence[re.Match[str]]) -> bool:
    """A clip's id would come again, and counters such as `frame001` would share their letters."""
    hashes, rests = ({name[part] for name in names} for part in ("hash", "rest"))
    commonest = max(Counter(re.sub(r"\d", "0", text) for text in hashes).values())
    return len(hashes) > 0.9 * len(names) and 2 * commonest < len(hashes) and len(rests) > _MOST_CAMERAS


def names_video(name: str) -> bool:
    return _VIDEO_WORDS.search(name) is not None


def numbered_series(names: Sequence[Name]) -> Iterator[list[Series]]:
    """The series of each pattern of name: `clip#_#` has one for each clip, and `frame#` one for each folder."""
    patterns: dict[tuple[str, ...], dict[int, list[str]]] = defaultdict(dict)
    for index, name in enumerate(names):
        if len(parts := _NUMBER.split(name.photo)) > 1:
            patterns[tuple(parts[::2])][index] = parts
    for _, members in sorted(patterns.items()):
        if len(members) > 1:
            yield _by_counter(members, names)


def _by_counter(members: dict[int, list[str]], names: Sequence[Name]) -> list[Series]:
    """Each member is text and numbers in turn. The counter is the last number that counts more than cameras."""
    fields = range(1, len(next(iter(members.values()))), 2)
    variety = {field: len({parts[field] for parts in members.values()}) for field in fields}
    counters = [field for field in fields if variety[field] > _MOST_CAMERAS] or [
        max(fields[::-1], key=variety.__getitem__)
    ]
    for field in reversed(counters):
        series: dict[tuple[str, str], list[tuple[float, int]]] = defaultdict(list)
        for index, parts in members.items():
            series["".join(parts[:field]), names[index].folder].append((_value(parts[field]), index))
        # In `0042_1713947527`, both numbers count the frames.
        if 2 * len(series) <= len(members):
            break
    ordered = ((name, np.array(sorted(frames))) for (name, _), frames in sorted(series.items()))
    return [Series(name, frames[:, 1].astype(np.int64), frames[:, 0]) for name, frames in ordered]


def _value(number: str) -> float:
    """A time's digits are read as one number, which keeps the order."""
    if number.replace(".", "", 1).isdecimal():
        return float(number)
    digits = re.sub(r"\D", "", number)
    whole = 14 if len(digits) >= 14 else 6
    return float(f"{digits[:whole]}.{digits[whole:]}0")
