"""DOTA: a text file for each image, with four corners in pixels, a class and a flag for difficult in each row."""

import re

from foveal.core.errors import InputError
from foveal.labels.intake.draft import Draft
from foveal.labels.intake.folder import stem_of, suffix_of
from foveal.labels.intake.numbers import is_number, is_value, numbers
from foveal.labels.intake.per_image import files_per_image
from foveal.labels.intake.rows import first_rows, read_rows
from foveal.labels.intake.shapes import upright_box

_HEADER = ("x1", "y1", "x2", "y2", "x3", "y3", "x4", "y4")
_ROW = "Write each row as: x1 y1 x2 y2 x3 y3 x4 y4, the class, and 1 for difficult or else 0."
# 2 marks an object that was cut when its image was split into tiles.
_FLAGS = ("0", "1", "2")


def find(draft: Draft) -> list[str]:
    """Roboflow writes these rows beside a YAML file like YOLO's."""
    folder = draft.folder
    texts = folder.files(".txt") if suffix_of(folder.chosen or "") in (".yaml", ".yml") else folder.candidates(".txt")
    return files_per_image(draft, texts, _looks_like_dota)


def read(draft: Draft, files: list[str]) -> None:
    draft.row_noun = "line"
    for file in files:
        match = draft.search.find_in_split(file)
        image = draft.add_image(file, stem_of(file), draft.folder.split_of(file), match=match)
        for line, fields in read_rows(file, " ", _HEADER, draft.findings):
            if re.match(r"[A-Za-z ]+:", " ".join(fields)):
                continue
            if len(fields) < 9:
                raise InputError(f"has {len(fields)} fields, where DOTA has 9 or 10", _ROW, file, f"line {line}")
            flag = fields.pop() if len(fields) > 9 and fields[-1] in _FLAGS else "0"
            box = upright_box(draft, image, line, numbers(fields[:8], file, line))
            draft.add_object(image, draft.label(" ".join(fields[8:]), file), line, box, crowd=flag != "0")


def _looks_like_dota(head: str) -> bool:
    if re.match(r"\s*(imagesource|gsd):", head):
        return True
    for fields in first_rows(head):
        # With commas and no flag, what follows the corners is the text of a word, as in ICDAR's labels.
        if len(fields) > 8 and all(map(is_value, fields[:8])) and not is_number(fields[8]):
            return fields[-1] in _FLAGS or "," not in head.strip().partition("\n")[0]
    return False
