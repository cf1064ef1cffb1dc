"""DOTA: a text file for each image, with four corners in pixels, a class and a flag for difficult in each row."""

import re
from collections.abc import Sequence

import msgspec

from foveal.core.errors import InputError
from foveal.geometry.rotated import ROTATED_BOXES, corners_of
from foveal.labels.dataset import Dataset
from foveal.labels.findings import Code
from foveal.labels.intake.documents import read_json
from foveal.labels.intake.draft import Draft
from foveal.labels.intake.folder import name_of, stem_of, suffix_of
from foveal.labels.intake.numbers import is_number, is_value, numbers
from foveal.labels.intake.per_image import files_per_image
from foveal.labels.intake.points import distinct
from foveal.labels.intake.rows import first_rows, read_rows
from foveal.labels.output.folder import Holds, Output
from foveal.labels.output.formatting import decimal

HOLDS = Holds(geometries=(ROTATED_BOXES,), crowds=True, unused_classes=True)
_CLASS_LIST = "dataset_meta.json"
_HEADER = ("x1", "y1", "x2", "y2", "x3", "y3", "x4", "y4")
_ROW = "Write each row as: x1 y1 x2 y2 x3 y3 x4 y4, the class, and 1 for difficult or else 0."
# 2 marks an object that was cut when its image was split into tiles.
_FLAGS = ("0", "1", "2")


class _ClassList(msgspec.Struct):
    labels: list[str] = []


def find(draft: Draft) -> list[str]:
    """Roboflow writes these rows beside a YAML file like YOLO's."""
    folder = draft.folder
    texts = folder.files(".txt") if suffix_of(folder.chosen or "") in (".yaml", ".yml") else folder.candidates(".txt")
    return files_per_image(draft, texts, _looks_like_dota)


def read(draft: Draft, files: list[str]) -> None:
    draft.row_noun = "line"
    names: dict[str, str] = {}
    for file in (file for file in draft.folder.files(".json") if name_of(file) == _CLASS_LIST):
        listed = read_json(file, _ClassList, draft.findings).labels
        names |= zip(_as_words(listed), listed, strict=True)
        for name in listed:
            draft.label(name, file)
    for file in files:
        match = draft.search.find_in_split(file)
        image = draft.add_image(file, stem_of(file), draft.folder.split_of(file), match=match)
        for line, fields in read_rows(file, " ", _HEADER, draft.findings):
            if re.match(r"[A-Za-z ]+:", " ".join(fields)):
                continue
            if len(fields) < 9:
                raise InputError(f"has {len(fields)} fields, where DOTA has 9 or 10", _ROW, file, f"line {line}")
            flag = fields.pop() if len(fields) > 9 and fields[-1] in _FLAGS else "0"
            corners, name = numbers(fields[:8], file, line), " ".join(fields[8:])
            draft.add_object(image, draft.label(names.get(name, name), file), line, corners, crowd=flag != "0")


def write(dataset: Dataset, output: Output) -> None:
    names = dataset.class_map.names
    for name, word in zip(names, words := _as_words(names), strict=True):
        if name != word:
            output.findings.append(Code.NAME_CHANGED.at(None, f"class {name!r} is written as {word!r}"))
    output.put(_CLASS_LIST, msgspec.json.encode({"labels": names}))
    for split_name, split in dataset.splits.items():
        for index, name in output.put_images(split, f"{split_name}/images"):
            objects, lines = split.objects(index), ["imagesource:unknown\n", "gsd:null\n"]
            boxes = ROTATED_BOXES.or_boxes(objects.column(ROTATED_BOXES), objects.boxes).astype(float)
            for corners, label, crowd in zip(corners_of(boxes), objects.classes, objects.is_crowd, strict=True):
                lines.append(f"{' '.join(map(decimal, corners.ravel()))} {words[label]} {int(crowd)}\n")
            output.put(f"{split_name}/labelTxt/{stem_of(name)}.txt", "".join(lines))


def _as_words(names: Sequence[str]) -> list[str]:
    """Other programs take a class to be one field."""
    return [name.replace(" ", "-") for name in distinct(re.sub(r'[\s,;"]+', "-", name) for name in names)]


def _looks_like_dota(head: str) -> bool:
    if re.match(r"\s*(imagesource|gsd):", head):
        return True
    for fields in first_rows(head):
        # With commas and no flag, what follows the corners is the text of a word, as in ICDAR's labels.
        if len(fields) > 8 and all(map(is_value, fields[:8])) and not is_number(fields[8]):
            return fields[-1] in _FLAGS or "," not in head.strip().partition("\n")[0]
    return False
