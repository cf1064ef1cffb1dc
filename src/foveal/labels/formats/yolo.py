"""YOLO: a text file for each image, with a row for each object in fractions of the image's size."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import compress

import numpy as np
import yaml

from foveal.core.errors import InputError
from foveal.core.instances import Instances
from foveal.geometry import BOXES, KEYPOINTS, MASKS, ROTATED_BOXES, Geometry
from foveal.geometry.arrays import Floats, Ints
from foveal.geometry.masks import Rle
from foveal.geometry.rotated import corners_of
from foveal.labels.dataset import Dataset, Split
from foveal.labels.findings import Code
from foveal.labels.formats.yolo_keypoints import written_layout
from foveal.labels.formats.yolo_layout import HOLD_OUT_LISTS, Layout, find_configs, is_image_list
from foveal.labels.formats.yolo_names import NAME_LISTS
from foveal.labels.formats.yolo_rows import RowReader, looks_like_rows
from foveal.labels.groups import grouped
from foveal.labels.intake.draft import Draft
from foveal.labels.intake.folder import folded, name_of, parent_of, stem_of, suffix_of
from foveal.labels.intake.image_search import Match
from foveal.labels.intake.joining import share_splits
from foveal.labels.intake.text import read_head
from foveal.labels.output.folder import Holds, Output
from foveal.labels.output.formatting import decimal, one_line
from foveal.labels.output.outlines import single_ring
from foveal.labels.splitting.holdout import hold_out

HOLDS = Holds(
    geometries=(MASKS, ROTATED_BOXES, KEYPOINTS),
    one_geometry=True,
    skeleton=("links", "pairs", "sigmas"),
    unused_classes=True,
)
_FILES_SAMPLED = 12


def find(draft: Draft) -> list[str]:
    folder = draft.folder
    describes_set = folder.chosen and (suffix_of(folder.chosen) in (".yaml", ".yml", ".data", ".names"))
    texts = folder.files(".txt") if describes_set else folder.candidates(".txt")
    found = []
    for place, files in grouped(texts, parent_of).items():
        files = [file for file in files if not _is_about_the_set(draft, file)]
        paired = [file for file in files if draft.search.has_stem(stem_of(file))]
        named = "labels" in folded(f"{name_of(folder.root)}/{folder.relative(place)}").split("/")
        sample = (paired or files)[:: -(-len(paired or files) // _FILES_SAMPLED) or 1]
        heads = [read_head(file, 4096).strip() for file in sample]
        if (named and files) or (paired and not any(heads)):
            found += files
        elif any(looks_like_rows(head, fractions=not paired) for head in heads):
            pairs = set(paired)
            found += [file for file in files if file in pairs or looks_like_rows(read_head(file, 4096), True)]
    if not found and describes_set and find_configs(draft):
        Layout(draft, [])
        remedy = "Put it in the folder that holds `images` and `labels`."
        raise InputError(f"there are no label files in {folder.root}", remedy, folder.chosen)
    return found


def read(draft: Draft, files: list[str]) -> None:
    draft.row_noun = "line"
    layout = Layout(draft, files)
    matches = {file: draft.search.find_in_split(file) for file in layout.label_files}
    readers, parts = _row_readers(draft, layout), defaultdict(list)
    named = layout.named_splits(matches)
    homes = {parent_of(match.path): layout.export_of(file) for file, match in matches.items() if match}
    for file, match in matches.items():
        export = layout.export_of(file)
        for split in layout.splits_of(file, match, named[export]):
            readers[export].read(file, draft.add_image(file, stem_of(file), split, match=match))
            parts[export].append(draft.images[-1])
    for list_file, path, split in layout.unfound.values():
        draft.add_image(list_file, path, split, match=None)
    labelled = {match.path for match in matches.values() if match}
    for path in () if suffix_of(draft.folder.chosen or "") == ".txt" else draft.search.files:
        if path not in labelled and (parent_of(path) in homes or path in layout.splits):
            export = homes.get(parent_of(path), "")
            unnamed = () if named[export] else [draft.search.folder.split_of(path)]
            for split in layout.splits.get(path, unnamed):
                draft.add_image(path, name_of(path), split, match=Match(path, (0,)), labelled=False)
                parts[export].append(draft.images[-1])
    if len(readers) > 1 and not draft.folder.chosen:
        share_splits(draft, *parts.values())
    for reader in dict.fromkeys(readers.values()):
        reader.finish()


def _row_readers(draft: Draft, layout: Layout) -> dict[str, RowReader]:
    """By export. Those with the same classes share one, so that all their rows show what they hold."""
    readers: dict[str, RowReader] = {}
    for export, file in sorted({layout.export_of(file): file for file in layout.label_files}.items()):
        naming = layout.naming(file)
        known = next((reader for reader in readers.values() if reader.naming[1:] == naming[1:]), None)
        if readers and not known:
            draft.report(Code.CLASS_IDS_DIFFER, naming.file, "lists other classes, for the labels around it")
        readers[export] = known or RowReader(draft, naming)
    return readers


def write(dataset: Dataset, output: Output) -> None:
    config: dict[str, object] = {}
    geometry = next((own for split in dataset.splits.values() for own in split.geometries[1:]), BOXES)
    for split_name, split in dataset.splits.items():
        config[split_name], paths = f"images/{split_name}", []
        for index, name in output.put_images(split, f"images/{split_name}"):
            objects = split.objects(index)
            rows = zip(objects.classes, _written_rows(objects, geometry, split.sizes[index, ::-1], output), strict=True)
            lines = (f"{label} {' '.join(decimal(value, 7) for value in values)}\n" for label, values in rows)
            output.put(f"labels/{split_name}/{stem_of(name)}.txt", "".join(lines))
            paths.append(f"./images/{split_name}/{name}\n")
        if split_name in ("all", "train") and "val" not in dataset.splits:
            config |= {"all": config[split_name], **_write_hold_out(split, paths, output)}
    names = dataset.class_map.names
    config["names"] = dict(enumerate(names))
    config |= {} if geometry == BOXES else {"task": geometry.task}
    config |= written_layout(dataset.class_map) if geometry == KEYPOINTS else {}
    output.put("data.yaml", yaml.safe_dump(config, allow_unicode=True, sort_keys=False))
    if all(one_line(name) == name for name in names):
        output.put("classes.txt", "".join(f"{name}\n" for name in names))


def _written_rows(objects: Instances, geometry: Geometry, sides: Ints, output: Output) -> Iterator[Floats]:
    """Each object's numbers, given the set's one geometry and the image's width and height."""
    column = objects.column(geometry)
    if geometry == ROTATED_BOXES:
        yield from (corners_of(geometry.or_boxes(column, objects.boxes).astype(float)) / sides).reshape(-1, 8)
        return
    for corners, shape in zip(objects.boxes.astype(float).reshape(-1, 2, 2), column, strict=True):
        box = (np.array([corners.mean(axis=0), corners[1] - corners[0]]) / sides).ravel()
        if geometry == KEYPOINTS:
            yield np.concatenate([box, (shape / [*sides, 1]).ravel()])
        elif geometry == MASKS and shape is not None:
            joined = isinstance(shape, Rle) or len(shape.rings) > 1
            output.losses["masks of pixels or of several parts, each turned into one polygon: {}"] += joined
            yield (np.clip(ring, 0, sides) / sides).ravel() if len(ring := single_ring(shape)) else box
        else:
            yield box


def _write_hold_out(split: Split, paths: list[str], output: Output) -> dict[str, str]:
    """Other trainers need a `train` and a `val`, even of a set that has no `val`."""
    parts = [split.files, split.files[:0]]
    with suppress(InputError):
        parts = [part.files for part in hold_out(split)]
    for file, part in zip(HOLD_OUT_LISTS.values(), parts, strict=True):
        output.put(file, "".join(compress(paths, np.isin(split.files, part))))
    return HOLD_OUT_LISTS


def _is_about_the_set(draft: Draft, file: str) -> bool:
    name = name_of(file).lower()
    if name in (*NAME_LISTS, "gt.txt", "det.txt") or name.startswith(("readme", "license", "licence", "requirements")):
        # `license_plate_1.txt` holds labels, but not so `labels.txt` beside a chart called `labels.jpg`.
        head = read_head(file, 4096).strip()
        return not (draft.search.has_stem(stem_of(file)) and (not head or looks_like_rows(head, fractions=False)))
    return name in HOLD_OUT_LISTS.values() or is_image_list(file)
