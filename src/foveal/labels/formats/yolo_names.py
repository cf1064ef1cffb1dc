"""Which list of classes the indices in each YOLO label file refer to. A folder may hold several exports."""

import re
from collections import Counter
from functools import cache
from typing import Any, NamedTuple

import msgspec

from foveal.core.errors import InputError, first_few
from foveal.labels.findings import Code
from foveal.labels.intake.documents import REPAIR, read_json
from foveal.labels.intake.draft import Draft, clean_name
from foveal.labels.intake.folder import name_of, parent_of, stem_of, suffix_of
from foveal.labels.intake.text import read_lines

NAME_LISTS = ("classes.txt", "labels.txt", "_classes.txt", "_darknet.labels")
Config = dict[str, Any]
_SHAPE_KEYS = ("task", "kpt_shape", "kpt_names", "skeleton", "flip_idx", "kpt_oks_sigmas")


class Naming(NamedTuple):
    file: str | None
    names: dict[int, str]
    config: Config | None = None
    """What the YAML file says about the rows' shapes."""


class _Category(msgspec.Struct):
    id: int
    name: str


class _Notes(msgspec.Struct):
    categories: list[_Category] = []


class Scopes:
    """A list of classes speaks for the nearest labels. Its scope is the outermost folder that has only those."""

    def __init__(self, draft: Draft, label_files: list[str]) -> None:
        self.around = cache(lambda folder: _and_parents(draft.folder.relative(folder)))
        """A folder within the set, and those above it up to `""`."""
        self._counts = Counter(folder for file in label_files for folder in self.around(parent_of(file)))

    def of(self, file: str) -> str:
        folders = [folder for folder in self.around(parent_of(file)) if self._counts[folder]] or [""]
        return [folder for folder in folders if self._counts[folder] == self._counts[folders[0]]][-1]


def _and_parents(folder: str) -> list[str]:
    return [folder, *_and_parents(parent_of(folder))] if folder else [""]


def find_namings(draft: Draft, configs: dict[str, Config], label_files: set[str], scopes: Scopes) -> dict[str, Naming]:
    """By scope. Within one, a YAML file comes before a list."""
    sources = {file: _config_names(file, config) for file, config in configs.items()}
    for file in sorted(draft.folder.files(".txt", ".names", ".labels", ".json"), key=lambda file: file.count("/")):
        if name_of(file).lower() == "notes.json":
            sources[file] = {entry.id: entry.name for entry in read_json(file, _Notes, draft.findings).categories}
        elif file not in label_files and (suffix_of(file) == ".names" or name_of(file).lower() in NAME_LISTS):
            sources[file] = dict(enumerate(unquoted(line) for _, line in read_lines(file, draft.findings)))
    shapes: dict[str, Config] = {}
    for file, config in configs.items():
        if said := {key: config[key] for key in _SHAPE_KEYS if key in config}:
            shapes.setdefault(scopes.of(file), said)
    namings: dict[str, Naming] = {}
    for file, listed in sources.items():
        if not (names := {key: clean_name(listed[key]) for key in sorted(listed)}):
            continue
        chosen = namings.setdefault(scope := scopes.of(file), Naming(file, names, shapes.get(scope)))
        if chosen.names != names and file in configs and precedence(file) == precedence(chosen.file or ""):
            cause = f"names other classes than {chosen.file}, and either may describe the labels"
            raise InputError(cause, "Name the one to use, or its folder, in place of this folder.", file)
        report_overruled(draft, Naming(file, names), chosen)
        if (count := configs.get(file, {}).get("nc")) and count != str(len(names)):
            draft.report(Code.CLASS_NAMES_CONFLICT, file, f"nc is {count}, but there are {len(names)} names")
    return namings or {"": Naming(None, {}, next(iter(shapes.values()), None))}


def report_overruled(draft: Draft, naming: Naming, chosen: Naming) -> None:
    if naming.names != chosen.names:
        message = f"lists {first_few(map(repr, naming.names.values()))}; the names are taken from {chosen.file}"
        draft.report(Code.CLASS_NAMES_CONFLICT, naming.file, message)


def precedence(config: str) -> tuple[int, bool]:
    """Of YAML files, the likeliest to describe the set comes first."""
    return config.count("/"), not is_usual(config)


def is_usual(config: str) -> bool:
    return stem_of(config).lower() in ("data", "dataset")


def unquoted(line: str) -> str:
    return line[1:-1].replace('""', '"') if len(line) > 2 and line[0] == line[-1] == '"' else line


def _config_names(file: str, config: Config) -> dict[int, str]:
    names = config.get("names") or []
    if isinstance(names, list):
        names = {str(index): name for index, name in enumerate(names)}
    elif isinstance(names, dict) and not any(names.values()):
        # With no space after its colon, an entry of `{0:cat, 1:dog}` is one key.
        names = dict(key.partition(":")[::2] for key in names)
    if not isinstance(names, dict) or not all(
        re.fullmatch("[0-9]{1,9}", key) and isinstance(name, str) for key, name in names.items()
    ):
        raise InputError("`names` is not a list of names, or a map from numbers to names", REPAIR, file)
    return {int(key): name for key, name in names.items()}
