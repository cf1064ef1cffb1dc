"""The files of a data set, listed once. Paths are absolute strings with forward slashes: a Path each would be slow."""

import os
import re
import unicodedata
from collections import defaultdict, deque
from pathlib import Path

from foveal.core.errors import InputError
from foveal.media.images import IMAGE_SUFFIXES, is_junk

MAX_LEVELS = 8
_LEVELS_AROUND_A_FILE = 3
_LABEL_FOLDERS = ("annotations", "labels", "gt", "det")
_NOT_DATA = ("node_modules", "site-packages", "__pycache__")
_SPLIT_WORDS = {
    word + ending: split
    for split, words in {
        "train": ("train", "training", "trainval"),
        "val": ("val", "valid", "validation", "validate"),
        "test": ("test", "testing"),
    }.items()
    for word in words
    for ending in ("", "set", "data", "images", "labels")
}
_FILLER_WORDS = {
    *("image", "images", "img", "imgs", "label", "labels", "annotations", "masks"),
    *("data", "set", "obj", "autosplit"),
}


class Folder:
    """`source` is the folder itself, or one label file in it."""

    def __init__(self, source: Path) -> None:
        root = Path(os.path.abspath(source))  # noqa: PTH100 (resolving links would lose the user's folder names)
        if not os.path.exists(root):  # noqa: PTH110 (never raises)
            raise InputError("does not exist", "Check the path.", source)
        self.chosen = None if root.is_dir() else root.as_posix()
        if self.chosen:
            if not root.is_file():
                raise InputError("is neither a file nor a folder", "Name the data set's folder.", source)
            root = root.parent.parent if root.parent.name.lower() in _LABEL_FOLDERS else root.parent
        self.root = root.as_posix().rstrip("/")
        self.roots = [self.root]
        """With the folders that its zip files are unpacked in, which count as lying over it."""
        self._by_suffix: dict[str, list[str]] = defaultdict(list)
        self.unreadable: list[str] = []
        self._split_folders: dict[str, str] = {}
        self._has_links = False
        # Other label files list their images, so one that lies deeper is reported. A YAML file lists only folders.
        shallow = self.chosen and suffix_of(self.chosen) not in (".yaml", ".yml")
        self._list(self.root, _LEVELS_AROUND_A_FILE if shallow else MAX_LEVELS)

    def overlay(self, home: Path) -> None:
        self.roots.append(home.as_posix())
        self._list(self.roots[-1], MAX_LEVELS)

    def files(self, *suffixes: str) -> list[str]:
        found = (file for suffix in suffixes for file in self._by_suffix.get(suffix, ()))
        return sorted(found, key=self.relative if len(self.roots) > 1 else None)

    def candidates(self, *suffixes: str) -> list[str]:
        """The files that may be the labels: only the chosen one, if the user chose."""
        if self.chosen:
            return [self.chosen] if suffix_of(self.chosen) in suffixes else []
        return self.files(*suffixes)

    def images(self) -> list[str]:
        return self.files(*IMAGE_SUFFIXES)

    def relative(self, path: str) -> str:
        root = next((root for root in self.roots[1:] if path.startswith(root)), self.root)
        return path.removeprefix(root).lstrip("/")

    def real(self, path: str) -> str:
        """The same for all the paths that links give one file."""
        return os.path.realpath(path) if self._has_links else path

    def split_of(self, file: str, *, by_name: bool = False) -> str | None:
        """The split that a file's innermost such folder, or else its name if that may count, puts it in."""
        folder = parent_of(file)
        while folder and folder != self.root:
            if split := self._split_folders.get(folder):
                return split
            folder = parent_of(folder)
        return split_in_name(stem_of(file)) if by_name else None

    def _list(self, root: str, levels: int) -> None:
        """A second link to a folder shows its images again, but not its labels, which would be read twice."""
        waiting = deque([(root, 0, False)])
        links = {os.path.realpath(root + "/")}
        while waiting:
            folder, level, again = waiting.popleft()
            try:
                with os.scandir(folder + "/") as listing:
                    entries = sorted(listing, key=lambda entry: entry.name)
            except OSError as error:
                if not level:
                    raise InputError(f"cannot be listed ({error.strerror})", "Allow reading it.", folder) from error
                self.unreadable.append(folder)
                continue
            inner: dict[str, bool] = {}
            for entry in entries:
                path = f"{folder}/{entry.name}"
                if is_junk(entry.name) or entry.name in _NOT_DATA:
                    continue
                target = os.path.realpath(path) if entry.is_symlink() else None
                self._has_links |= bool(target)
                if os.path.isfile(target) if target else entry.is_file():  # noqa: PTH113
                    if (suffix := suffix_of(entry.name)) in IMAGE_SUFFIXES or not again:
                        self._by_suffix[suffix].append(path)
                elif level < levels and not target and entry.is_dir():
                    inner[path] = again
                elif level < levels and target and not again and not self._holds(target, folder):
                    inner[path] = target in links
                    links.add(target)
            waiting.extend((path, level + 1, repeated) for path, repeated in inner.items())
            self._split_folders |= _splits_among(list(inner))

    @staticmethod
    def _holds(target: str, folder: str) -> bool:
        return not os.path.isdir(target) or Path(folder).resolve().is_relative_to(target)  # noqa: PTH112


def parent_of(path: str) -> str:
    return path.rpartition("/")[0]


def name_of(path: str) -> str:
    return path.rpartition("/")[2]


def stem_of(path: str) -> str:
    name = path.rpartition("/")[2]
    return name.rpartition(".")[0] or name


def suffix_of(path: str) -> str:
    """In lower case, with its dot."""
    stem, dot, suffix = path.rpartition("/")[2].rpartition(".")
    return dot + suffix.lower() if stem else ""


def folded(text: str) -> str:
    """The same for names that differ only in case, or in how macOS stores accents."""
    return text.lower() if text.isascii() else unicodedata.normalize("NFC", text).casefold()


def split_in_name(name: str) -> str | None:
    """`instances_val2017` is `val`."""
    splits = {_SPLIT_WORDS[word] for word in re.findall("[a-z]+", name.lower()) if word in _SPLIT_WORDS}
    return splits.pop() if len(splits) == 1 else None


def split_named(name: str) -> str | None:
    """Where a name is a split's and nothing else: `valid` or `obj_train_data`, not `cone_test_1`."""
    words = [word for word in re.findall("[a-z]+", name.lower()) if word not in _FILLER_WORDS]
    return _SPLIT_WORDS.get(words[0]) if len(words) == 1 else None


def _splits_among(siblings: list[str]) -> dict[str, str]:
    """The folders that are splits: by their names alone, or as `cone_test` is when `cone_train` lies beside it."""
    splits, alike = {}, defaultdict[str, dict[str, str]](dict)
    for folder in siblings:
        if split := split_named(name := name_of(folder).lower()):
            splits[folder] = split
        elif split := split_in_name(name):
            alike[re.sub("[a-z]+", lambda word: "" if word[0] in _SPLIT_WORDS else word[0], name)][folder] = split
    for group in alike.values():
        if len(set(group.values())) > 1:
            splits |= group
    return splits
