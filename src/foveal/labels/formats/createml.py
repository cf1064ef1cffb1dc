"""Apple's Create ML: a JSON list of images, whose boxes are centres and sizes in pixels."""

import re

import msgspec
import numpy as np

from foveal.core.errors import InputError
from foveal.labels.intake.documents import REPAIR, read_json
from foveal.labels.intake.draft import Draft
from foveal.labels.intake.folder import stem_of
from foveal.labels.intake.per_image import own_image
from foveal.labels.intake.shapes import centred_box
from foveal.labels.intake.text import read_head

_IMAGE = re.compile(r'"image([fF]ilename)?"\s*:\s*"')
_BOXES = re.compile(r'"coordinates"\s*:\s*\{|"annotations?"\s*:\s*\[\s*\]')


class _Coordinates(msgspec.Struct, gc=False):
    x: float | None
    y: float | None
    width: float | None
    height: float | None


class _Box(msgspec.Struct, gc=False):
    label: str | int
    coordinates: _Coordinates


class _Entry(msgspec.Struct, gc=False, rename="camel"):
    image: str = ""
    imagefilename: str = ""
    image_filename: str = ""
    annotations: list[_Box] | None = None
    annotation: list[_Box] | None = None


def find(draft: Draft) -> list[str]:
    heads = ((file, read_head(file).lstrip()) for file in draft.folder.candidates(".json"))
    return [file for file, head in heads if head.startswith("[") and _IMAGE.search(head) and _BOXES.search(head)]


def read(draft: Draft, files: list[str]) -> None:
    draft.row_noun = "box"
    for file in files:
        entries = read_json(file, list[_Entry], draft.findings)
        # labelImg saves a file for each image, and other tools one for each split.
        per_image = len(entries) == 1 and draft.search.has_stem(stem_of(file))
        split = draft.folder.split_of(file, by_name=not per_image)
        for place, entry in enumerate(entries, 1):
            if not (name := entry.image or entry.imagefilename or entry.image_filename):
                raise InputError("names no image", REPAIR, file, f"entry {place}")
            name, match = own_image(draft, file, name, split) if per_image else (name, ...)
            image = draft.add_image(file, name, split, match=match, listed=not per_image, labelled=per_image)
            for row, box in enumerate(entry.annotations or entry.annotation or (), 1):
                corners = centred_box(*np.array(msgspec.structs.astuple(box.coordinates), float).tolist())
                draft.add_object(image, draft.label(str(box.label), file), row, corners)
