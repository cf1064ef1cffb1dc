"""What the columns of a table of boxes mean, told by the names that tools and people give them."""

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

from foveal.core.errors import InputError
from foveal.labels.intake.folder import split_named, suffix_of
from foveal.labels.intake.numbers import is_number
from foveal.labels.intake.rows import Row
from foveal.media.images import IMAGE_SUFFIXES

Kind = Literal["points", "corners", "sizes", "centres", "unsaid", "packed"]
"""`sizes` start at the top left, `unsaid` at a plain x and y, and `packed` are four numbers in one cell."""

RENAME = "Name the columns xmin, ymin, xmax, ymax; or left, top, w, h; or cx, cy, w, h."
_LEFT = "xmin|minx|left|xtl|tlx|(top|upper)left(corner)?x|x(top)?left|xstart|startx"
_TOP = "ymin|miny|top|ytl|tly|(top|upper)left(corner)?y|ytop(left)?|ystart|starty"
_RIGHT = "xmax|maxx|right|xbr|brx|(bottom|lower)right(corner)?x|x(bottom)?right|xend|endx"
_BOTTOM = "ymax|maxy|bottom|ybr|bry|(bottom|lower)right(corner)?y|ybottom(right)?|yend|endy"
_WIDTH, _HEIGHT = "w|width", "h|height"
_FORMS: tuple[tuple[Kind, tuple[str, ...]], ...] = (
    ("points", ("x1", "y1", "x2", "y2", "x3", "y3", "x4", "y4")),
    ("points", ("x0", "y0", "x1", "y1", "x2", "y2", "x3", "y3")),
    ("corners", (_LEFT, _TOP, _RIGHT, _BOTTOM)),
    ("corners", ("x0", "y0", "x1", "y1")),
    ("corners", ("x1", "y1", "x2", "y2")),
    ("sizes", (f"{_LEFT}|x0|x1", f"{_TOP}|y0|y1", _WIDTH, _HEIGHT)),
    ("centres", (*(f"{a}c|c{a}|{a}cent(er|re)|cent(er|re){a}|{a}mid" for a in "xy"), _WIDTH, _HEIGHT)),
    ("unsaid", ("x", "y", _WIDTH, _HEIGHT)),
    ("packed", ("b?box|boundingbox",)),
)
_OF_A_BOX = "(b?box|bb|bndbox|boundingbox|roi|rect)?"
_IMAGE = "(image|img|photo|picture|file|frame)?(file)?(name|path|url)|(image|img|photo|picture|file)(id|file)?|fname"
_TRACK = "track(er|ing)?(id)?|instanceid"
_KEYPOINT = r"(keypoint|kpt?s?\d|kpts?$|landmark|joint).*|.*[xy]\d+"
_CLASSES = (
    *(f"{word}(name)?s?" for word in ("class", "label", "category")),
    *("object(name|class|type)?", "annotationtag|tag", "(cell)?type", "species", "name", "cls"),
    "(class|label|category)(id|index|idx)",
)


class Box(NamedTuple):
    kind: Kind
    columns: list[str]


class Columns(NamedTuple):
    image: str
    box: Box
    label: str | None
    size: list[str]
    """The image's height and width, or nothing."""
    split: str | None
    score: str | None
    angle: str | None
    crowds: list[str]
    keypoints: list[str]
    others: dict[str, str]
    """The rest, by the names that `Attributes` knows them by."""


def meanings(rows: Sequence[Row], file: str) -> Columns:
    names = list(rows[0])
    box, image = box_columns(names), image_column(rows[0])
    if box is None or image is None:
        raise InputError("has no column of images", "Name it `filename`.", file)
    if twice := next((name for name in box.columns if _column(names, rf"{name}#\d+")), None):
        raise InputError(f"has two columns called {twice!r}", RENAME, file)
    label = _class_column(rows, image)
    size, split = _size_columns(names, box), _split_column(rows, (image, label))
    score, angle = _column(names, "score|conf|confidence|probability"), _column(names, "angle|rotation|theta")
    crowds = [name for name in names if name in ("isgroupof", "iscrowd", "crowd", "difficult", "ignore")]
    taken = {image, *box.columns, *size, split, score, angle, *crowds, "", "id", "index", "unnamed0"}
    rest = [name for name in names if name not in taken and not re.fullmatch("|".join((_IMAGE, *_CLASSES)), name)]
    pairs = {name[:-1] + axis for name in rest if name.endswith("x") and f"{name[:-1]}y" in rest for axis in "xy"}
    keypoints = [name for name in rest if name in pairs or re.fullmatch(_KEYPOINT, name)]
    others = {"track_id" if re.fullmatch(_TRACK, name) else name: name for name in rest if name not in keypoints}
    return Columns(image, box, label, size, split, score, angle, crowds, keypoints, others)


def _column(names: Sequence[str], pattern: str) -> str | None:
    return next((name for name in names if re.fullmatch(pattern, name)), None)


def box_columns(names: Sequence[str]) -> Box | None:
    # A plain `width` is the box's only where nothing else is: beside `w` or `bbox_width` it is the image's.
    names = sorted(names, key=lambda name: name in ("width", "height"))
    for kind, patterns in _FORMS:
        columns = [_column(names, f"{_OF_A_BOX}({pattern})(px|norm)?") for pattern in patterns]
        if all(columns):
            return Box(kind, list(filter(None, columns)))
    return None


def image_column(row: Row) -> str | None:
    """`frame`, `id`, `name` or an unnamed column is the image only if it holds one. Of several, the fullest path."""
    files = [
        name for name in row if re.fullmatch(f"{_IMAGE}|frame|id|", name) and suffix_of(row[name]) in IMAGE_SUFFIXES
    ]
    named = _column([name for name in row if name != "name"], _IMAGE)
    return max(files, key=lambda name: len(row[name]), default=named)


def _class_column(rows: Sequence[Row], image: str) -> str | None:
    """Names are preferred to numbers."""
    found = [name for pattern in _CLASSES for name in rows[0] if name != image and re.fullmatch(pattern, name)]
    worded = (name for name in found if any(row[name] and not is_number(row[name]) for row in rows))
    return next(worded, next(iter(found), None))


def _split_column(rows: Sequence[Row], taken: Sequence[str | None]) -> str | None:
    """By its name, or else by holding several splits and nothing else."""
    others = [name for name in rows[0] if name not in taken]
    for name in (name for name in others if split_named(rows[0][name])):
        if None not in (splits := {split_named(value) for value in {row[name] for row in rows}}) and len(splits) > 1:
            return name
    return _column(others, "split|set|subset|partition")


def _size_columns(names: Sequence[str], box: Box) -> list[str]:
    others = [name for name in names if name not in box.columns]
    for owner in ("(image|img|im|original)", ""):
        height, width = (_column(others, f"{owner}({side if owner else side[2:]})") for side in (_HEIGHT, _WIDTH))
        if height and width:
            return [height, width]
    return []
