"""Where a YOLO set keeps its class names and splits: data.yaml, Darknet's lists, or only the folders' names."""

import posixpath
import re
from typing import Any

import msgspec

from foveal.core.errors import InputError, first_few
from foveal.labels.findings import Code
from foveal.labels.intake.documents import REPAIR, read_json, read_yaml
from foveal.labels.intake.draft import Draft, clean_name
from foveal.labels.intake.folder import folded, name_of, parent_of, split_named, stem_of, suffix_of
from foveal.labels.intake.text import read_head, read_lines
from foveal.media.images import IMAGE_SUFFIXES

NAME_LISTS = ("classes.txt", "labels.txt", "_classes.txt", "_darknet.labels")
HOLD_OUT_LISTS = {"train": "autosplit_train.txt", "val": "autosplit_val.txt"}
"""What Foveal writes for other trainers, beside the key `all`, where a set has no splits."""


class _Category(msgspec.Struct):
    id: int
    name: str


class _Notes(msgspec.Struct):
    categories: list[_Category] = []


class Layout:
    def __init__(self, draft: Draft, label_files: list[str]) -> None:
        self._draft, self._label_files = draft, set(label_files)
        found = find_configs(draft)
        # A cloned trainer brings the YAML files of other sets.
        own = [file for file in found if any(label.startswith(parent_of(file) + "/") for label in label_files)]
        configs = {file: read_yaml(file, draft.findings) for file in own or found}
        for file, config in configs.items():
            if not isinstance(config, dict):
                raise InputError("is not a map of keys such as `names` and `train`", REPAIR, file)
        self._config_file = next(iter(configs), "")
        self._config: dict[str, Any] = configs.get(self._config_file, {})
        self.home = self._find_home()
        """The folder that a chosen YAML file's `path` names, and else the set's."""
        self.has_keypoints = "kpt_shape" in self._config
        self.names_file, self.names = self._choose_names(configs)
        self.splits: dict[str, list[str]] = {}
        """By image, the splits that name it."""
        self.unfound: dict[str, tuple[str, str, str]] = {}
        """By stem, the list file, path and split of each listed image that is not there."""
        self._assign_splits()

    def _find_home(self) -> str:
        home = posixpath.normpath(f"{parent_of(self._config_file)}/{self._config.get('path', '')}".replace("\\", "/"))
        narrows = self._draft.folder.chosen and ".." not in str([self._config.get(key) for key in ("train", "val")])
        holds_labels = any(file.startswith(home + "/") for file in self._label_files)
        return home if narrows and "path" in self._config and holds_labels else self._draft.folder.root

    def _choose_names(self, configs: dict[str, Any]) -> tuple[str | None, dict[int, str]]:
        draft = self._draft
        sources = {file: _config_names(file, config) for file, config in configs.items()}
        for file in sorted(draft.folder.files(".txt", ".names", ".labels", ".json"), key=lambda file: file.count("/")):
            if file in self._label_files:
                continue
            if name_of(file).lower() == "notes.json":
                sources[file] = {entry.id: entry.name for entry in read_json(file, _Notes, draft.findings).categories}
            elif suffix_of(file) == ".names" or name_of(file).lower() in NAME_LISTS:
                sources[file] = dict(enumerate(_unquoted(line) for _, line in read_lines(file, draft.findings)))
        sources = {file: {key: clean_name(names[key]) for key in sorted(names)} for file, names in sources.items()}
        sources = {file: names for file, names in sources.items() if names}
        if not sources:
            return None, {}
        (chosen, names), *others = sources.items()
        for file, other in others:
            if other != names:
                if file in configs and _precedence(file) == _precedence(chosen):
                    cause = f"names other classes than {chosen}, and either may describe the labels"
                    raise InputError(cause, "Name the one to use, or its folder, in place of this folder.", file)
                message = f"lists {first_few(map(repr, other.values()))}; the names are taken from {chosen}"
                draft.report(Code.CLASS_NAMES_CONFLICT, file, message)
        if (count := configs.get(chosen, {}).get("nc")) and count != str(len(names)):
            draft.report(Code.CLASS_NAMES_CONFLICT, chosen, f"nc is {count}, but there are {len(names)} names")
        return chosen, names

    def _assign_splits(self) -> None:
        draft, entries = self._draft, {}
        for key, value in self._config.items():
            if (split := split_named(key)) and value not in ("", "null", "~", "None", []):
                entries[split] = value if isinstance(value, list) else [value]
        if "all" in self._config and entries == {split: [file] for split, file in HOLD_OUT_LISTS.items()}:
            entries = {"all": [self._config["all"]]}
        elif "val" in entries and entries["val"] == entries.get("train"):
            draft.report(Code.NO_VALIDATION, self._config_file, "val is the same as train")
            entries = (
                {"train": entries["train"], "test": entries["test"]} if "test" in entries else {"all": entries["train"]}
            )
        for split, paths in entries.items():
            for path in paths:
                if not isinstance(path, str):
                    raise InputError(f"{split} is not a path or a list of paths", REPAIR, self._config_file)
                self._assign_entry(split, path)
        lists = [] if entries else [file for file in draft.folder.files(".txt") if is_image_list(file)]
        for file in lists:
            if "trainval" not in name_of(file).lower() or len(lists) < 3:
                self._assign_list(split_named(stem_of(file)) or "train", file)

    def _assign_entry(self, split: str, written: str) -> None:
        draft, folders = self._draft, self._draft.search.folders
        names = [name for name in folded(written).replace("\\", "/").split("/") if name not in ("", ".", "..")]
        base = re.split(r"[/\\]", folded(str(self._config.get("path", ""))))
        # The path may be another computer's, or climb out of the set as Roboflow's do: try ever shorter endings.
        whole = [name for name in base if name not in ("", ".", "..")] + names
        homes = [parent_of(self._config_file), draft.folder.root, draft.search.folder.root]
        shortest = 2 if len(names) > 1 and names[-1] == "images" else 1
        for start in range(max(1, len(whole) - shortest + 1)):
            for home in homes:
                place = "/".join([folded(home), *whole[start:]])
                if suffix_of(place) == ".txt":
                    if lists := [file for file in draft.folder.files(".txt") if folded(file) == place]:
                        return self._assign_list(split, lists[0])
                elif inside := [
                    files for folder, files in folders.items() if (folded(folder) + "/").startswith(place + "/")
                ]:
                    for image in (image for files in inside for image in files):
                        self._assign(image, split)
                    return None
        if not any(draft.folder.split_of(file) == split for file in draft.folder.files(".txt")):
            draft.report(Code.SPLIT_MISSING, self._config_file, f"{split}: {written!r} is not in {draft.folder.root}")
        return None

    def _assign_list(self, split: str, file: str) -> None:
        for _, line in read_lines(file, self._draft.findings):
            path = _unquoted(line)
            if match := self._draft.search.find(path, file, split):
                self._assign(match.path, split)
            else:
                self.unfound[folded(stem_of(path.replace("\\", "/")))] = file, path, split

    def _assign(self, image: str, split: str) -> None:
        if split not in (splits := self.splits.setdefault(image, [])):
            splits.append(split)


def find_configs(draft: Draft) -> list[str]:
    """The YAML files that describe a data set, the likeliest first."""
    files = draft.folder.candidates(".yaml", ".yml") or draft.folder.files(".yaml", ".yml")
    names_key = re.compile(r"(?:^|[\r\n{,])[\"' ]*names[\"' ]*:")
    return sorted((file for file in files if _is_usual(file) or names_key.search(read_head(file))), key=_precedence)


def _is_usual(config: str) -> bool:
    return stem_of(config).lower() in ("data", "dataset")


def _precedence(config: str) -> tuple[int, bool]:
    return config.count("/"), not _is_usual(config)


def is_image_list(file: str) -> bool:
    # `train2017.txt` may be a list, but `train_000123.txt` is one of thousands of label files.
    if re.search(r"\d{5}", stem := stem_of(file)) or not split_named(stem):
        return False
    lines = read_head(file, 4096).strip().splitlines()
    return bool(lines) and suffix_of(_unquoted(lines[0].strip())) in IMAGE_SUFFIXES


def _unquoted(line: str) -> str:
    return line[1:-1].replace('""', '"') if len(line) > 2 and line[0] == line[-1] == '"' else line


def _config_names(file: str, config: dict[str, Any]) -> dict[int, str]:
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
