"""MOTChallenge and DanceTrack: a folder for each sequence, with `gt/gt.txt`, `seqinfo.ini` and numbered frames."""

import configparser
import filecmp
import math
import re
from collections import Counter
from dataclasses import replace
from typing import Literal

import numpy as np

from foveal.core.errors import InputError
from foveal.core.messages import counted
from foveal.geometry.arrays import Ints
from foveal.labels.dataset import Dataset, Split
from foveal.labels.findings import Code, Finding
from foveal.labels.formats import csv_boxes
from foveal.labels.formats.mot_rows import read_mot_rows
from foveal.labels.intake.draft import Draft, clean_name
from foveal.labels.intake.folder import name_of, parent_of, stem_of, suffix_of
from foveal.labels.intake.frames import MAX_FRAMES, add_sequence, video_frames
from foveal.labels.intake.numbers import is_number, number
from foveal.labels.intake.rows import first_rows
from foveal.labels.intake.text import read_head, read_lines
from foveal.labels.output.folder import Holds, Output
from foveal.labels.output.formatting import decimal, one_line
from foveal.labels.sequences import MotRows, VideoSequence
from foveal.media.video_sources import frame_numbers

HOLDS = Holds(crowds=True, scores=True, tracks=True, sequences=True, unused_classes=True)
FRAME_FOLDERS = ("img1", "images", "img")
UNNAMED_CLASSES = ("pedestrian", "object")
"""What the one class of a set with no `labels.txt` is called, in a benchmark and outside one."""
_TRUTH = re.compile(r"(^|[_-])gt$", re.IGNORECASE)
PEDESTRIAN, _LAST_BENCHMARK_CLASS = 1, 13
_FRAMES_THAT_SHOW_A_STEP = 4


def find(draft: Draft) -> list[str]:
    """Ground truth or, where there is none, detections and results."""
    tables = csv_boxes.find(draft)
    files = [file for file in draft.folder.candidates(".txt", ".csv") if file not in tables]
    if truth := [file for file in files if _is_truth(file) and not draft.search.has_stem(stem_of(file))]:
        # Foveal writes detections as both, because labelling tools import only ground truth.
        twins = {file: f"{_home(file)}/det/det.txt" for file in truth}
        return [twin if twin in files and filecmp.cmp(file, twin, False) else file for file, twin in twins.items()]
    files = [
        file for file in files if name_of(parent_of(file)) != "labels" and not draft.search.has_stem(stem_of(file))
    ]
    return [file for file in files if _looks_like_mot(file)]


def read(draft: Draft, files: list[str]) -> None:
    draft.row_noun = "line"
    names = Counter(_sequence_name(file) for file in files)
    tables = {file: read_mot_rows(file, draft.findings) for file in files}
    lists = {parent_of(file): file for file in draft.folder.files(".txt") if name_of(file).lower() == "labels.txt"}
    benchmarks = {file: None if parent_of(file) in lists else _benchmark(file, tables[file]) for file in files}
    several = any(
        (tables[file].classes != PEDESTRIAN)[tables[file].classes >= 0].any() for file in files if not benchmarks[file]
    )
    defaults = {} if several else {PEDESTRIAN: UNNAMED_CLASSES[not any(benchmarks.values())]}
    from_zero = next((file for file, rows in tables.items() if rows.counted_from_zero), None)
    if several and not lists:
        draft.report(Code.CLASS_NAMES_MISSING, None, "the classes are named by their numbers")
    for file, rows in tables.items():
        name = _sequence_name(file)
        name = name if names[name] == 1 else draft.folder.relative(file if _is_loose(file) else _home(file))
        listed = read_lines(lists[parent_of(file)], draft.findings) if parent_of(file) in lists else []
        classes = {class_id: text for class_id, (_, text) in enumerate(listed, 1)}
        for class_id, text in classes.items():
            draft.label(text, file, class_id)
        if classes and (unnamed := (rows.classes == 0) | (rows.classes > len(classes))).any():
            cause = f"class {rows.classes[unnamed][0]} is not in labels.txt, which has 1 to {len(classes)}"
            remedy = "Add its name, or correct the rows: classes count from 1."
            raise InputError(cause, remedy, file, f"line {rows.lines[unnamed][0]}")
        if from_zero and not rows.counted_from_zero:
            message = f"has no frame 0, so its frames are counted from 1, unlike those of {from_zero}"
            draft.report(Code.ROWS_REINTERPRETED, file, message)
        named = {key: str(key) for key in np.unique(class_ids(rows)).tolist()} | (classes or defaults)
        sequence = VideoSequence(name, 0, None, rows, benchmarks[file], {k: clean_name(v) for k, v in named.items()})
        rows, images = _add_frames(draft, file, sequence, rows)
        _add_objects(draft, file, rows, images, named, bool(benchmarks[file]))


def write(dataset: Dataset, output: Output) -> None:
    changed = sum(one_line(name) != name for name in dataset.class_map.names)
    output.losses["class names of several lines, joined: {}"] = changed
    for split_name, split in dataset.splits.items():
        if split.sequence_indices is None:
            output.losses["still images, written as the frames of one sequence and renamed: {}"] += len(split)
            _write_sequence(split, VideoSequence(split_name, len(split)), f"{split_name}/{split_name}", output)
        for sequence, frames, folder in output.sequences(split, split_name):
            _write_sequence(frames, sequence, folder, output)


def class_ids(rows: MotRows) -> Ints:
    return np.where(rows.classes < 0, PEDESTRIAN, rows.classes)


def read_sequence_info(file: str, findings: list[Finding]) -> dict[str, str]:
    """A `seqinfo.ini`, with its keys in lower case."""
    parser = configparser.ConfigParser(
        allow_no_value=True, inline_comment_prefixes=("#", ";"), strict=False, interpolation=None
    )
    try:
        parser.read_file(["[Sequence]", *(text for _, text in read_lines(file, findings))])
    except configparser.Error as error:
        raise InputError("is not a list of settings", "Write each line as key=value.", file) from error
    return {key: value.strip("\"'") for section in parser.values() for key, value in section.items() if value}


def stated_number(info: dict[str, str], key: str, file: str) -> float:
    """0 where it is left out."""
    return number(info.get(key.lower(), "0"), key, file, None)


def _is_truth(file: str) -> bool:
    return stem_of(file).lower() == "gt" or (bool(_TRUTH.search(stem_of(file))) and _looks_like_mot(file))


def _is_loose(file: str) -> bool:
    """Named after its sequence, rather than lying in the sequence's folder."""
    return stem_of(file).lower() not in ("gt", "det") and name_of(parent_of(file)).lower() not in ("gt", "det")


def _home(file: str) -> str:
    folder = parent_of(file)
    return parent_of(folder) if name_of(folder).lower() in ("gt", "det") else folder


def _sequence_name(file: str) -> str:
    return _TRUTH.sub("", stem_of(file)) if _is_loose(file) else name_of(_home(file))


def _looks_like_mot(file: str) -> bool:
    rows = (fields for fields in first_rows(read_head(file, 2048)) if 6 <= len(fields) <= 10)
    return any(all(map(is_number, fields)) and max(map(float, fields[2:6])) > 1.5 for fields in rows)


def _benchmark(file: str, rows: MotRows) -> Literal["MOT17", "MOT20"] | None:
    """By the sequence's name, or else by the benchmarks' habit of flagging all but pedestrians with 0."""
    name, others = _sequence_name(file), rows.classes != PEDESTRIAN
    if not _is_truth(file) or not ((rows.classes >= 1) & (rows.classes <= _LAST_BENCHMARK_CLASS)).all():
        return None
    if re.match("MOT(16|17|20)", name) or (0 < others.sum() < len(others) and not rows.confidences[others].any()):
        return "MOT20" if name.startswith("MOT20") else "MOT17"
    return None


def _read_info(draft: Draft, file: str) -> dict[str, str]:
    path = f"{_home(file)}/seqinfo.ini".lower()
    found = [] if _is_loose(file) else [info for info in draft.folder.files(".ini") if info.lower() == path]
    return {key: value for info in found for key, value in read_sequence_info(info, draft.findings).items()}


def _frame_files(draft: Draft, file: str, info: dict[str, str]) -> list[str]:
    folders, name, inner = draft.search.folders, _sequence_name(file), (info.get("imdir", "img1"), *FRAME_FOLDERS)
    homes = [] if _is_loose(file) else draft.search.mirrors(_home(file))
    roots = draft.search.folder.roots
    if _is_loose(file) or roots != draft.folder.roots:
        homes += [f"{root}/{part}" for root in roots for part in (name, f"{draft.folder.split_of(file)}/{name}")]
    homes += [f"{root}/{part}/{name}" for root in roots for part in ("sequences", "images")]
    places = (place for home in homes for place in (*(f"{home}/{part}" for part in inner), home))
    return next((folders[place] for place in places if place in folders), [])


def _add_frames(draft: Draft, file: str, sequence: VideoSequence, rows: MotRows) -> tuple[MotRows, dict[int, int]]:
    """Returns the rows, counted as the files show that they are, and each frame's image."""
    info = _read_info(draft, file)
    length, height, width, frame_rate = (
        stated_number(info, key, f"{_home(file)}/seqinfo.ini")
        for key in ("seqLength", "imHeight", "imWidth", "frameRate")
    )
    length, stated_by, files = max(0, int(length)), "seqinfo.ini", _frame_files(draft, file, info)
    home = "" if _is_loose(file) else _home(file)
    if not files and (video := video_frames(draft, home, [_sequence_name(file)], (height, width))):
        stated_by, files = video
        if length not in (0, len(files)):
            cause = f"has {counted(len(files), 'frame')}, but seqinfo.ini says {length:,}"
            raise InputError(cause, "Use the video that was labelled, or its frames as images.", stated_by)
        length = len(files)
    rows, by_frame = _map_frames(files, rows, length)
    labelled, last = set(rows.frames.tolist()), int(rows.frames.max(initial=0))
    if length < last and labelled <= by_frame.keys():
        length = 0  # An excerpt keeps the numbers of the whole video, but states its own length.
    if 0 < length < last:
        cause = f"frame {last - rows.counted_from_zero:,} is past the {counted(length, 'frame')} of {stated_by}"
        raise InputError(cause, "Check that they belong together.", file, f"line {rows.lines[rows.frames.argmax()]}")
    sequence = replace(sequence, rows=rows, may_be_longer=not (length or by_frame))
    # Only a stated length shows that frames with neither a file nor a row are missing, and not in an excerpt.
    whole = not by_frame or 2 * len(by_frame) > length > 0
    length = length or max([last, *by_frame])
    if by_frame or rows.counted_from_zero:
        first = min(by_frame, default=1)
        where = f"is {draft.search.folder.relative(by_frame[first])}" if by_frame else "is the first"
        draft.report(Code.FRAME_MAPPING, file, f"frame {first - rows.counted_from_zero} {where}")
    frames = range(1, length + 1) if whole and length <= MAX_FRAMES else sorted({*by_frame, *labelled})
    # Where only every nth frame has rows, the others were not looked at.
    step = math.gcd(*(last - frame for frame in labelled)) if len(labelled) >= _FRAMES_THAT_SHOW_A_STEP else 1
    sequence = replace(sequence, length=length, frame_rate=frame_rate if frame_rate > 0 else None)
    listed = {n: (by_frame.get(n), f"{sequence.name}/{n:06d}{info.get('imext', '.jpg')}") for n in frames}
    split = draft.folder.split_of(file)
    return rows, add_sequence(draft, file, sequence, split, (height, width), listed, labelled, step)


def _map_frames(files: list[str], rows: MotRows, length: int) -> tuple[MotRows, dict[int, str]]:
    """By the files' numbers, which a missing file does not shift, or by order where those mean something else."""
    numbered, labelled = frame_numbers(files), set(rows.frames.tolist())
    by_number = {key + (0 in numbered): file for key, file in numbered.items()}
    mostly_unmatched = 2 * len(labelled & by_number.keys()) < len(labelled)
    if 0 in numbered and mostly_unmatched and labelled <= numbered.keys() and not rows.counted_from_zero:
        # Frame 0 has a file but no row.
        return replace(rows, frames=rows.frames + 1, counted_from_zero=True), by_number
    if min(numbered, default=0) > 1 and labelled == {key + 1 for key in numbered}:
        return rows, {key + 1: file for key, file in numbered.items()}
    fits_order = max(labelled, default=0) <= len(files)
    if not numbered or (fits_order and (length == len(files) or (not length and mostly_unmatched))):
        return rows, dict(enumerate(numbered.values() or files, 1))
    return rows, by_number


def _add_objects(
    draft: Draft, file: str, rows: MotRows, images: dict[int, int], names: dict[int, str], benchmark: bool
) -> None:
    truth, kept = _is_truth(file), np.ones(len(rows.frames), bool)
    if not truth:
        draft.report(Code.LABELS_ARE_PREDICTIONS, file, "there is no gt.txt, so these detections or results are read")
    if benchmark and not (kept := (rows.classes == PEDESTRIAN) & (rows.confidences != 0)).all():
        message = f"{(~kept).sum():,} of {len(kept):,} rows are other classes or flagged 0; they serve only in scoring"
        draft.report(Code.BENCHMARK_FILTER, file, message)
    classes = class_ids(rows)
    labels = {key: draft.label(names[key], file, key) for key in np.unique(classes[kept]).tolist()}
    scores = np.where(truth | (rows.confidences == -1).all(), np.nan, rows.confidences)
    columns = (rows.frames, classes, rows.lines, rows.boxes, truth & (rows.confidences == 0), scores, rows.track_ids)
    for frame, key, line, box, ignored, score, track in zip(*(c[kept].tolist() for c in columns), strict=True):
        draft.add_object(images[frame], labels[key], line, box, crowd=ignored, score=score, track_id=max(track, -1))


def _write_sequence(split: Split, sequence: VideoSequence, folder: str, output: Output) -> None:
    suffixes = [suffix_of(split.path(index).name) or ".jpg" for index in range(len(split))]
    for index, suffix in enumerate(suffixes):
        output.put_image(split, index, f"{folder}/img1/{index + 1:06d}{suffix}")
    if sequence.benchmark and sequence.rows:
        output.losses["MOTChallenge's distractor and ignored rows: {}"] += len(sequence.rows.frames) - len(split.boxes)
    tracks = np.full(len(split.boxes), -1) if split.track_ids is None else split.track_ids
    if (tracks == 0).any():
        tracks = np.where(tracks, tracks, free_id := tracks.max() + 1)
        output.findings.append(Code.ID_CHANGED.at(None, f"track 0 of {sequence.name!r} is written as {free_id}"))
    confidences = ~split.crowd if split.scores is None else split.scores
    columns = (split.owners + 1, tracks, split.boxes, confidences, split.classes + 1)
    lines = [
        f"{frame},{track},{','.join(map(decimal, (x1, y1, x2 - x1, y2 - y1)))},{decimal(confidence, 5)},{class_id},1\n"
        for frame, track, (x1, y1, x2, y2), confidence, class_id in zip(*(c.tolist() for c in columns), strict=True)
    ]
    for kind in ("gt",) if split.scores is None else ("gt", "det"):
        output.put(f"{folder}/{kind}/{kind}.txt", "".join(lines))
        output.put(f"{folder}/{kind}/labels.txt", "".join(f"{one_line(name)}\n" for name in split.class_map.names))
    # CVAT takes this file only with every key, in whole numbers, so frames that differ in size go without it.
    if len(sizes := np.unique(split.sizes[split.sizes[:, 0] > 0], axis=0)) < 2:
        height, width = sizes[0] if len(sizes) else (0, 0)
        info = {"name": name_of(folder), "imDir": "img1", "frameRate": round(sequence.frame_rate or 0)}
        info |= {"seqLength": len(split), "imWidth": width, "imHeight": height, "imExt": suffixes[0]}
        output.put(f"{folder}/seqinfo.ini", "[Sequence]\n" + "".join(f"{k}={v}\n" for k, v in info.items()))
