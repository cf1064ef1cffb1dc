"""From the path that a label file gives to an image in the set's own folders. Nothing outside them is looked at."""

import os
import re
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple
from urllib.parse import unquote

from foveal.core.errors import InputError, first_few
from foveal.labels.groups import grouped
from foveal.labels.intake.folder import Folder, folded, name_of, parent_of, stem_of, suffix_of
from foveal.media.images import IMAGE_SUFFIXES

_IMAGE_FOLDERS = ("images", "jpegimages", "img", "imgs", "img1")
_LABEL_FOLDERS = ("labels", "annotations", "masks")
_EXACT = (1_000,)
# Label Studio puts eight hexadecimal digits before an uploaded file's name. Cameras put a date there.
_UPLOAD_PREFIX = re.compile(r"^(?!(19|20)\d\d[01]\d[0-3]\d)[0-9a-f]{8}(-|__)")


class Match(NamedTuple):
    path: str
    rank: tuple[int, ...]
    """How well the path's folders fit. Where two labels claim one image, the better fit has it."""


class ImageSearch:
    def __init__(self, folder: Folder, images: Folder | None) -> None:
        self.folder, self._labels = images or folder, folder
        self.files = self.folder.images()
        self._folder_names = cache(lambda path: folded(self.folder.relative(path)).split("/"))
        self._label_folder_names = cache(lambda path: folded(folder.relative(path)).split("/"))
        self._places_near = cache(_places_near)
        self._ranks = cache(self._rank)
        self._index()

    def _index(self) -> None:
        self.folders = grouped(self.files, parent_of)
        self._by_stem = grouped(self.files, lambda file: folded(stem_of(file)))
        self._by_place = grouped(self.files, lambda file: (folded(parent_of(file)), folded(stem_of(file))))

    def mirrors(self, place: str) -> list[str]:
        """Where a folder among the labels would be among the images."""
        return [f"{root}/{self._labels.relative(place)}".rstrip("/") for root in self.folder.roots]

    def has_stem(self, stem: str) -> bool:
        return folded(stem) in self._by_stem

    def exclude(self, files: Sequence[str]) -> None:
        """For images that are themselves labels."""
        excluded = set(files)
        self.files = [file for file in self.files if file not in excluded]
        self._index()

    def find(self, written: str, label_file: str, split: str | None = None) -> Match | None:
        """First where the path points, then anywhere by its base name. A choice that stays open is an error."""
        *parts, name = written.replace("\\", "/").split("/")
        # `a.jpg` is also the stem of `a.jpg.jpg`, which is what renaming leaves where suffixes are hidden.
        if not self.has_stem(stem := image_stem(name)):
            stem = name if self.has_stem(name) else image_stem(name.strip())
        if not (candidates := self._by_stem.get(stem := folded(stem))):
            return self._find_respelt(written, name, label_file, split)
        near = parent_of(label_file)
        folders = tuple(folded(folder.strip()) for folder in parts if folder not in ("", "."))
        for place in self._places_near(near, self.folder.root):
            if exact := self._by_place.get((_joined(place, folders), stem)):
                return Match(_choose_by_name(exact, name, label_file), _EXACT)
        ranks = [self._ranks(parent_of(file), folders, near, split) for file in candidates]
        best = max(ranks)
        fitting = [file for file, rank in zip(candidates, ranks, strict=True) if rank == best]
        return Match(_choose_by_name(fitting, name, label_file), best)

    def find_in_split(self, label_file: str, written: str | None = None) -> Match | None:
        """The image that a label file is named after, but never one in the folder of another split."""
        match = self.find(written or stem_of(label_file), label_file, self._labels.split_of(label_file))
        return match if match and match.rank[0] >= 0 else None

    def _find_respelt(self, written: str, name: str, label_file: str, split: str | None) -> Match | None:
        if unquote(name) != name:
            return self.find(unquote(written), label_file, split)
        if _UPLOAD_PREFIX.match(name) and (match := self.find(_UPLOAD_PREFIX.sub("", name), label_file, split)):
            return match._replace(rank=(min(match.rank[0], 0), -1))
        return None

    def _rank(self, place: str, written: tuple[str, ...], near: str, split: str | None) -> tuple[int, ...]:
        names, label_names = self._folder_names(place), self._label_folder_names(near)
        shared_ending = 0
        for ours, theirs in zip(reversed(folded(place).split("/")), reversed(written), strict=False):
            if ours != theirs:
                break
            shared_ending += 1
        its_split = self.folder.split_of(place + "/")
        same_split = 0 if None in (split, its_split) else 1 if its_split == split else -1
        return same_split, shared_ending, len({*names} & {*label_names}), any(n in _IMAGE_FOLDERS for n in names)


def image_stem(written: str) -> str:
    """Of an image's path or name in a label file, which may have no suffix and still hold dots."""
    name = name_of(written.replace("\\", "/"))
    return stem_of(name) if suffix_of(name) in IMAGE_SUFFIXES else name


def _places_near(near: str, root: str) -> list[str]:
    """A label file's own folder, those that mirror it, as `images/a` does `labels/a`, and the root."""
    names = folded(near).split("/")
    last = max((index for index, name in enumerate(names) if name in _LABEL_FOLDERS), default=None)
    mirrors = [] if last is None else [[*names[:last], images, *names[last + 1 :]] for images in _IMAGE_FOLDERS[:2]]
    return ["/".join(place) for place in (names, *mirrors, [folded(root)])]


def _joined(place: str, folders: tuple[str, ...]) -> str:
    for folder in folders:
        place = parent_of(place) if folder == ".." else f"{place}/{folder}"
    return place


def _choose_by_name(files: list[str], name: str, label_file: str) -> str:
    if len(files) > 1:
        files = (
            [file for file in files if name_of(file) == name]
            or [file for file in files if folded(name_of(file)) == folded(name)]
            or [file for file in files if stem_of(file) in (name, stem_of(name))]
            or files
        )
    if len(files) > 1 and len(set(map(os.path.realpath, files))) > 1:
        remedy = "Name the right folder with --images, or remove the others."
        raise InputError(f"its image {name!r} could be any of {first_few(files, 3)}", remedy, label_file)
    return files[0]
