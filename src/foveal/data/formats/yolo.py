"""YOLO: a text file for each image, with a row for each box or polygon in fractions of the image's size."""

import math
from collections.abc import Sequence
from statistics import median

import numpy as np
import yaml

from foveal.core.errors import InputError, suggest
from foveal.core.masks import Rle
from foveal.data.dataset import Dataset
from foveal.data.findings import Code
from foveal.data.formats.yolo_layout import NAME_LISTS, Layout, find_configs, is_image_list
from foveal.data.intake.draft import Draft, clean_name
from foveal.data.intake.folder import by_folder, folded, name_of, parent_of, stem_of, suffix_of
from foveal.data.intake.image_search import Match
from foveal.data.intake.rows import is_number, numbers, read_rows, split_fields
from foveal.data.intake.text import read_head
from foveal.data.output.folder import Holds, Output
from foveal.data.output.outlines import single_ring
from foveal.data.output.spelling import decimal, one_line

HOLDS = Holds(masks=True, unused_classes=True)
_HEADER = (
    "class|class(id|index|name)|cls|label|id",
    "x|xc|cx|xcent(er|re)|cent(er|re)x",
    "y|yc|cy|ycent(er|re)|cent(er|re)y",
    "width|w",
    "height|h",
)
_ROW = "Write each row as: class, then centre x, centre y, width and height as fractions from 0 to 1."
_FILES_SAMPLED = 12


def find(draft: Draft) -> list[str]:
    folder = draft.folder
    describes_set = folder.chosen and (suffix_of(folder.chosen) in (".yaml", ".yml", ".data", ".names"))
    texts = folder.files(".txt") if describes_set else folder.candidates(".txt")
    found = []
    for place, files in by_folder(texts).items():
        files = [file for file in files if not _is_about_the_set(draft, file)]
        paired = [file for file in files if draft.search.has_stem(stem_of(file))]
        named = "labels" in folded(f"{name_of(folder.root)}/{folder.relative(place)}").split("/")
        sample = (paired or files)[:: -(-len(paired or files) // _FILES_SAMPLED) or 1]
        heads = [read_head(file, 4096).strip() for file in sample]
        if (named and files) or (paired and not any(heads)):
            found += files
        elif any(_looks_like_rows(head, fractions=not paired) for head in heads):
            pairs = set(paired)
            found += [file for file in files if file in pairs or _looks_like_rows(read_head(file, 4096), True)]
    if not found and describes_set and find_configs(draft):
        Layout(draft, [])
        remedy = "Put it in the folder that holds `images` and `labels`."
        raise InputError(f"there are no label files in {folder.root}", remedy, folder.chosen)
    return found


def read(draft: Draft, files: list[str]) -> None:
    draft.row_noun = "line"
    layout = Layout(draft, files)
    rows = _RowReader(draft, layout)
    assigned = {split for splits in layout.splits.values() for split in splits}
    labelled = set()
    for file in files:
        split = draft.folder.split_of(file)
        match = draft.search.find(stem_of(file), file, split)
        if match and match.in_other_split:
            match = None
        splits: Sequence[str | None] = [split]
        if match:
            labelled.add(match.path)
            split = split or draft.search.folder.split_of(match.path)
            splits = layout.splits.get(match.path) or [None if split in assigned else split]
        elif listing := layout.unfound.pop(folded(stem_of(file)), None):
            splits = [listing[2]]
        elif split is None and len(assigned) == 1:
            splits = list(assigned)
        for split in splits:
            rows.read(file, draft.add_image(file, stem_of(file), split, match=match, search=False))
    for list_file, path, split in layout.unfound.values():
        draft.add_image(list_file, path, split, search=False)
    if suffix_of(draft.folder.chosen or "") != ".txt":
        _add_background(draft, layout, labelled)
    rows.finish()


def write(dataset: Dataset, output: Output) -> None:
    for split_name, split in dataset.splits.items():
        for index, name in output.put_images(split, f"images/{split_name}"):
            objects, size, lines = split.objects(index), split.sizes[index, ::-1], []
            for row, corners in enumerate(objects.boxes.astype(float).reshape(-1, 2, 2)):
                mask = None if objects.masks is None else objects.masks[row]
                points = () if mask is None else single_ring(mask)
                joined = isinstance(mask, Rle) or (mask is not None and len(mask.rings) > 1)
                output.losses["masks of pixels or of several parts, each turned into one polygon: {}"] += joined
                values = np.clip(points, 0, size) if len(points) else [corners.mean(axis=0), corners[1] - corners[0]]
                fractions = (decimal(value, 7) for value in (values / size).ravel())
                lines.append(f"{objects.classes[row]} {' '.join(fractions)}\n")
            output.put(f"labels/{split_name}/{stem_of(name)}.txt", "".join(lines))
    names = dataset.class_map.names
    # Other trainers need a `train` and a `val`, even of a set with no splits.
    folders = {name: name for name in dataset.splits} if "all" not in dataset.splits else {"train": "all", "val": "all"}
    config = {name: f"images/{folder}" for name, folder in folders.items()} | {"names": dict(enumerate(names))}
    output.put("data.yaml", yaml.safe_dump(config, allow_unicode=True, sort_keys=False))
    if all(one_line(name) == name for name in names):
        output.put("classes.txt", "".join(f"{name}\n" for name in names))


def _is_about_the_set(draft: Draft, file: str) -> bool:
    name = name_of(file).lower()
    if name in (*NAME_LISTS, "gt.txt", "det.txt") or name.startswith(("readme", "license", "licence", "requirements")):
        # `license_plate_1.txt` holds labels, but not so `labels.txt` beside a chart called `labels.jpg`.
        head = read_head(file, 4096).strip()
        return not (draft.search.has_stem(stem_of(file)) and (not head or _looks_like_rows(head, fractions=False)))
    return is_image_list(file)


def _looks_like_rows(head: str, fractions: bool) -> bool:
    for line in head.strip().splitlines()[:3]:
        fields = [field.replace(",", ".") for field in split_fields(line)]
        values = [float(field) for field in fields[1:] if is_number(field)]
        if len(values) >= 4 and (not fractions or (max(map(abs, values)) < 1.1 and len(values) == len(fields) - 1)):
            return True
    return False


def _has_keypoints(values: list[float]) -> bool:
    """A box, then x, y and a visibility of 0, 1 or 2 for each point. No polygon in fractions has a 2."""
    visibilities = set(values[6::3])
    return len(values) % 3 == 1 and max(values) == 2 and 2 in visibilities and visibilities <= {0, 1, 2}


def _add_background(draft: Draft, layout: Layout, labelled: set[str]) -> None:
    """By YOLO's convention an image with no label file has no objects. Not so a whole folder without any."""
    folders = {parent_of(path) for path in labelled}
    splits_in_use = {image.split for image in draft.images}
    for path in draft.search.files:
        splits = layout.splits.get(path, []) if layout.splits else [draft.search.folder.split_of(path)]
        if path in labelled or not (parent_of(path) in folders or path in layout.splits):
            continue
        draft.set_aside.add(path)
        kept = [split for split in splits if split in splits_in_use]
        draft.report(Code.IMAGE_UNLABELLED, path, "kept as background" if kept else "left out")
        for split in kept:
            draft.add_image(path, name_of(path), split, match=Match(path, (0,)))


class _RowReader:
    def __init__(self, draft: Draft, layout: Layout) -> None:
        self._draft, self._layout = draft, layout
        self._labels: dict[str, int] = {}
        """By the first field of a row, as written."""
        self._pixel_row: tuple[str, str] | None = None
        self._may_be_corners = True
        for index, name in layout.names.items():
            self._labels[str(index)] = label = draft.label(name, layout.names_file or "", index)
            if (first := draft.class_ids[label]) != index:
                message = f"classes {first} and {index} are both {name!r}, and are read as one"
                draft.report(Code.CLASS_NAMES_CONFLICT, layout.names_file, message)

    def read(self, file: str, image: int) -> None:
        forms = set()
        for line, fields in read_rows(file, " ", _HEADER, self._draft.findings):
            name, start = fields[0], 1
            if not is_number(name):
                # A name may have spaces in it.
                start = next((at for at in range(1, len(fields)) if is_number(fields[at])), len(fields))
                name = " ".join(fields[:start])
                forms.add("class names in place of indices")
            values, score = numbers(fields[start:], file, line), math.nan
            if len(values) > 4 and (self._layout.has_keypoints or _has_keypoints(values)):
                del values[4:]
                forms.add("keypoints, which are left out")
            if len(values) % 2 and len(values) > 4 and fields[-1].isdigit() and max(values[:-1]) <= 2:
                values.pop()
                forms.add("a last column of whole numbers, such as track ids, which is left out")
            elif len(values) % 2 and len(values) > 4 and 0 <= values[-1] <= 1:
                score = values.pop()
                forms.add("a last column, read as a score")
            if len(values) < 4 or len(values) % 2:
                cause = f"the class is followed by {len(values)} numbers, which make neither a box nor a polygon"
                raise InputError(cause, _ROW, file, f"line {line}")
            pixels = max(values) > 2
            if pixels:
                self._check_pixels(values, file, line, image)
                forms.add("pixels in place of fractions")
            label = self._labels[name] if name in self._labels else self._new_label(name, file, line)
            if len(values) == 4:
                x, y, width, height = values
                box = x - width / 2, y - height / 2, x + width / 2, y + height / 2
                self._draft.add_object(image, label, line, box, score=score, fractions=not pixels)
            else:
                self._draft.add_object(image, label, line, rings=[values], score=score, fractions=not pixels)
        for form in sorted(forms):
            self._draft.report(Code.ROWS_REINTERPRETED, file, form)

    def finish(self) -> None:
        if self._pixel_row and self._may_be_corners:
            raise InputError("the boxes are in pixels, and may be centres and sizes or corners", _ROW, *self._pixel_row)
        if not self._layout.names and self._draft.class_ids:
            self._draft.report(Code.CLASS_NAMES_MISSING, None, "the classes are named by their numbers")

    def _new_label(self, field: str, file: str, line: int) -> int:
        names, place = self._layout.names, f"line {line}"
        if not is_number(field):
            if names and clean_name(field) not in names.values():
                cause = f"{field[:60]!r} is neither an index nor a class of {self._layout.names_file}"
                raise InputError(cause, suggest(field, names.values()), file, place)
            label = self._draft.label(field, file)
        elif not float(field).is_integer() or not 0 <= float(field) < 2**31:
            raise InputError(f"{field[:40]!r} is not a class index", _ROW, file, place)
        elif names and int(float(field)) not in names:
            cause = f"class {field} has no name in {self._layout.names_file}, which has {min(names)} to {max(names)}"
            raise InputError(cause, "Add its name, or correct the row: classes count from 0.", file, place)
        else:
            index = int(float(field))
            label = self._draft.label(names.get(index, str(index)), file, index)
        self._labels[field] = label
        return label

    def _check_pixels(self, values: list[float], file: str, line: int, image: int) -> None:
        place = f"line {line}"
        if len(values) > 4 and all(value in (0, 1) for value in values[::2]):
            raise InputError("commas seem to part both the fields and the decimals", _ROW, file, place)
        if (min(map(abs, values[2:])) if len(values) == 4 else median(values)) < 1:
            raise InputError(
                f"{max(values):g} is too large for a fraction, and the rest are not pixels", _ROW, file, place
            )
        if len(values) == 4:
            x, y, width, height = values
            limit_y, limit_x = self._draft.size_so_far(image) or (math.inf, math.inf)
            overshoot = max(
                0.5 - x / width, 0.5 - y / height, 0.5 + (x - limit_x) / width, 0.5 + (y - limit_y) / height
            )
            if overshoot > 0.1:
                raise InputError(
                    "the box is in pixels, and is not a centre and size within the image", _ROW, file, place
                )
            self._pixel_row = self._pixel_row or (file, place)
            self._may_be_corners &= x < width <= limit_x and y < height <= limit_y
