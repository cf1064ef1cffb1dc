"""Where a YOLO set keeps its class names and splits: data.yaml, Darknet's lists, or only the folders' names."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator

from foveal.core.errors import InputError
from foveal.labels.findings import Code, Finding
from foveal.labels.formats.yolo_names import (
    Config,
    Naming,
    Scopes,
    find_namings,
    is_usual,
    precedence,
    report_overruled,
    unquoted,
)
from foveal.labels.groups import grouped
from foveal.labels.intake.documents import REPAIR, read_yaml
from foveal.labels.intake.draft import Draft
from foveal.labels.intake.folder import folded, name_of, parent_of, split_named, stem_of, suffix_of
from foveal.labels.intake.image_search import Match
from foveal.labels.intake.text import read_head, read_lines
from foveal.media.images import IMAGE_SUFFIXES

HOLD_OUT_LISTS = {"train": "autosplit_train.txt", "val": "autosplit_val.txt"}
"""What Foveal writes for other trainers, beside the key `all`, where a set has no `val`."""


class Layout:
    """Of a folder that holds one export, or several."""

    def __init__(self, draft: Draft, label_files: list[str]) -> None:
        self._draft = draft
        self.label_files = _named_by_chosen_config(draft, label_files)
        self._scopes = Scopes(draft, self.label_files)
        self._configs = self._read_configs()
        self._namings = find_namings(draft, self._configs, set(label_files), self._scopes)
        self.splits: dict[str, list[str]] = {}
        """By image, the splits that name it."""
        self.unfound: dict[str, tuple[str, str, str]] = {}
        """By stem, the list file, path and split of each listed image that is not there."""
        self._owners: dict[str, str] = {}
        """By image, the outermost YAML file that names it."""
        self._assign_splits()
        self._overrule_lists()

    def export_of(self, file: str) -> str:
        """The scope of the nearest list of classes."""
        return next((folder for folder in self._scopes.around(parent_of(file)) if folder in self._namings), "")

    def naming(self, file: str) -> Naming:
        if (export := self.export_of(file)) in self._namings:
            return self._namings[export]
        first, *others = self._namings.values()
        if other := next((other for other in others if other.names != first.names), None):
            cause = f"has no list of classes of its own, and {first.file} and {other.file} disagree"
            raise InputError(cause, "Put the right classes.txt beside it.", file)
        return first

    def named_splits(self, matches: dict[str, Match | None]) -> dict[str, set[str]]:
        """By export, the splits whose images are named. `matches` are the label files' images."""
        if self._draft.folder.chosen or len(set(map(self.export_of, matches))) == 1:
            return defaultdict({split for splits in self.splits.values() for split in splits}.copy)
        named: dict[str, set[str]] = defaultdict(set)
        for file, match in matches.items():
            named[self.export_of(file)].update(self.splits.get(match.path, ()) if match else ())
        return named

    def splits_of(self, file: str, match: Match | None, named: set[str]) -> list[str | None]:
        """Those that name a label file's image, or else its folder's split, unless that one's images are `named`."""
        split = self._draft.folder.split_of(file)
        if match:
            split = split or self._draft.search.folder.split_of(match.path)
            return [*self.splits.get(match.path, ())] or [None if split in named else split]
        if listing := self.unfound.pop(folded(stem_of(file)), None):
            return [listing[2]]
        return [*named] if split is None and len(named) == 1 else [split]

    def _read_configs(self) -> dict[str, Config]:
        configs = {}
        for files in grouped(find_configs(self._draft), self._scopes.of).values():
            # A cloned trainer brings the YAML files of other sets.
            own = [file for file in files if any(label.startswith(parent_of(file) + "/") for label in self.label_files)]
            for file in [file for file in files if file == self._draft.folder.chosen] or own or files:
                configs[file] = _read_config(file, self._draft.findings)
        return configs

    def _overrule_lists(self) -> None:
        """A YAML file's names hold in the folders that it names, over copies of one list that a tool left there."""
        inner = {scope: naming for scope, naming in self._namings.items() if naming.file not in self._configs}
        if len({tuple(naming.names.items()) for naming in inner.values()}) != 1 or len(inner) == len(self._namings):
            return
        for scope, file in {self.export_of(file): file for file in self.label_files}.items():
            config = self._owners.get(match.path, "") if (match := self._draft.search.find_in_split(file)) else ""
            if scope in inner and (outer := self._namings.get(self._scopes.of(config))) and outer.file == config:
                report_overruled(self._draft, self._namings.pop(scope), outer)

    def _assign_splits(self) -> None:
        draft, firsts = self._draft, dict[str, str]()
        for file in [draft.folder.chosen] if draft.folder.chosen in self._configs else self._configs:
            firsts.setdefault(self._scopes.of(file), file)
        entries = [(file, *entry) for file in firsts.values() for entry in self._entries(file)]
        for entry in entries:
            self._assign_entry(*entry)
        lists = [] if entries else [file for file in draft.folder.files(".txt") if is_image_list(file)]
        for file in lists:
            if "trainval" not in name_of(file).lower() or len(lists) < 3:
                self._assign_list("", split_named(stem_of(file)) or "train", file)

    def _entries(self, file: str) -> Iterator[tuple[str, str]]:
        """Each split that a YAML file names, with each of its paths."""
        config, entries = self._configs[file], {}
        for key, value in config.items():
            if (split := split_named(key)) and value not in ("", "null", "~", "None", []):
                entries[split] = value if isinstance(value, list) else [value]
        if "all" in config and all(entries.get(split) == [name] for split, name in HOLD_OUT_LISTS.items()):
            del entries["train"], entries["val"]
            entries[split_named(str(config["all"])) or "all"] = [config["all"]]
        elif "val" in entries and entries["val"] == entries.get("train"):
            self._draft.report(Code.NO_VALIDATION, file, "val is the same as train")
            del entries["val"]
            entries = entries if "test" in entries else {"all": entries["train"]}
        for split, paths in entries.items():
            if not all(isinstance(path, str) for path in paths):
                raise InputError(f"{split} is not a path or a list of paths", REPAIR, file)
            yield from ((split, path) for path in paths)

    def _assign_entry(self, config: str, split: str, written: str) -> None:
        draft, folders = self._draft, self._draft.search.folders
        names = [name for name in folded(written).replace("\\", "/").split("/") if name not in ("", ".", "..")]
        base = re.split(r"[/\\]", folded(str(self._configs[config].get("path", ""))))
        # The path may be another computer's, or climb out of the set as Roboflow's do: try ever shorter endings.
        whole = [name for name in base if name not in ("", ".", "..")] + names
        homes = [parent_of(config), *draft.folder.roots, *draft.search.folder.roots]
        shortest = 2 if len(names) > 1 and names[-1] == "images" else 1
        for start in range(max(1, len(whole) - shortest + 1)):
            for home in homes:
                place = "/".join([folded(home), *whole[start:]])
                if suffix_of(place) == ".txt":
                    if lists := [file for file in draft.folder.files(".txt") if folded(file) == place]:
                        return self._assign_list(config, split, lists[0])
                elif inside := [
                    files for folder, files in folders.items() if (folded(folder) + "/").startswith(place + "/")
                ]:
                    for image in (image for files in inside for image in files):
                        self._assign(config, image, split)
                    return None
        if not any(draft.folder.split_of(file) == split for file in draft.folder.files(".txt")):
            draft.report(Code.SPLIT_MISSING, config, f"{split}: {written!r} is not in {draft.folder.root}")
        return None

    def _assign_list(self, config: str, split: str, file: str) -> None:
        for _, line in read_lines(file, self._draft.findings):
            path = unquoted(line)
            if match := self._draft.search.find(path, file, split):
                self._assign(config, match.path, split)
            else:
                self.unfound[folded(stem_of(path.replace("\\", "/")))] = file, path, split

    def _assign(self, config: str, image: str, split: str) -> None:
        if self._owners.setdefault(image, config) == config and split not in self.splits.setdefault(image, []):
            self.splits[image].append(split)


def find_configs(draft: Draft) -> list[str]:
    """The YAML files that describe a data set, the likeliest first."""
    files, names_key = draft.folder.files(".yaml", ".yml"), re.compile(r"(?:^|[\r\n{,])[\"' ]*names[\"' ]*:")
    return sorted((file for file in files if is_usual(file) or names_key.search(read_head(file))), key=precedence)


def _read_config(file: str, findings: list[Finding]) -> Config:
    if not isinstance(config := read_yaml(file, findings), dict):
        raise InputError("is not a map of keys such as `names` and `train`", REPAIR, file)
    return config


def _named_by_chosen_config(draft: Draft, files: list[str]) -> list[str]:
    """Those in the folder that a chosen YAML file's `path` names, and else all."""
    if suffix_of(chosen := draft.folder.chosen or "") not in (".yaml", ".yml"):
        return files
    config = _read_config(chosen, [])
    home = posixpath.normpath(f"{parent_of(chosen)}/{config.get('path', '')}".replace("\\", "/"))
    narrows = "path" in config and ".." not in str([config.get(key) for key in ("train", "val")])
    return [file for file in files if narrows and file.startswith(home + "/")] or files


def is_image_list(file: str) -> bool:
    # `train2017.txt` may be a list, but `train_000123.txt` is one of thousands of label files.
    if re.search(r"\d{5}", stem := stem_of(file)) or not split_named(stem):
        return False
    lines = read_head(file, 4096).strip().splitlines()
    return bool(lines) and suffix_of(unquoted(lines[0].strip())) in IMAGE_SUFFIXES
