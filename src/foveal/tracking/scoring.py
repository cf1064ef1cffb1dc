"""Scores for a tracker's files, and for a model's detections once they are tracked."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from foveal.core.classes import ClassMap
from foveal.core.errors import InputError, first_few
from foveal.core.instances import Instances
from foveal.core.messages import counted, note, warn
from foveal.labels.dataset import Dataset, Split
from foveal.labels.findings import Finding, announce
from foveal.labels.formats.mot_results import ROW_SUFFIXES, file_of_sequence, read_class_names
from foveal.labels.formats.mot_rows import read_mot_rows
from foveal.labels.sequences import MotRows
from foveal.labels.splitting.roles import scoring_split, with_class_named
from foveal.tracking.tracks import Tracks
from foveal.tracking.truth import Detected, NewTracker, Truth, has_tracks, score_sequences, truths_of


def score_results(
    results: Path, dataset: Dataset, split: str | None, source: str, class_agnostic: bool, crowds_as_objects: bool
) -> dict[str, Any]:
    """`results` is one sequence's MOT file, or a folder with one for each."""
    name, chosen = scoring_split(dataset, split, source)
    if split is None and not _files_by_name(results, chosen):
        named = (item for item in dataset.splits.items() if _files_by_name(results, item[1]))
        name, chosen = next(named, (name, chosen))
    if not has_tracks(chosen):
        cause = f"is read as a tracker's results, but {source} has no tracks"
        raise InputError(cause, "Name MOT or CVAT video labels, or a JSON file of predictions.", results)
    files = _files_by_name(results, chosen) or _only_file(results, chosen)
    findings: list[Finding] = []
    tables = {sequence: read_mot_rows(str(file), findings) for sequence, file in files.items()}
    announce(findings)
    names = read_class_names(next(iter(files.values())).parent)
    chosen = chosen if class_agnostic else with_class_named(chosen, list(names.values()))
    truths = [t for t in truths_of(chosen, crowds_as_objects) if results.is_dir() or t.sequence.name in files]
    if absent := [truth.sequence.name for truth in truths if truth.sequence.name not in files]:
        warn(f"{results} has no file for {first_few(absent, 3)}, whose objects count as missed.")
    note(f"Scoring {counted(len(truths), 'sequence')} of split {name}.")
    used = {key for rows in tables.values() for key in rows.classes.tolist()}
    indices = None if class_agnostic else _class_indices(used, names, chosen.class_map, results)
    found = [
        _tracks_of(tables[key], truth, indices, files[key])
        if (key := truth.sequence.name) in files
        else Tracks.joined([])
        for truth in truths
    ]
    return {"tracking": score_sequences(truths, found, chosen.class_map, as_one_class=indices is None)}


def score_tracking(
    split: Split, found: Sequence[Instances], new_tracker: NewTracker, class_agnostic: bool, crowds_as_objects: bool
) -> dict[str, Any]:
    """Tracks and scores a model's objects in each image of a split. The result is empty if its tracks are faulty."""
    try:
        return {"tracking": Detected(split, found, crowds_as_objects).trial(new_tracker, class_agnostic)}
    except InputError as error:
        warn(f"Tracking is not scored: {error}")
        return {}


def _files_by_name(results: Path, split: Split) -> dict[str, Path]:
    """A file given by itself need only start with its sequence's name, or lie in a folder of that name."""
    names = [sequence.name for sequence in split.sequences]
    if results.is_dir():
        return {name: file for name in names if (file := file_of_sequence(results, name))}
    starts = [name for name in names if results.stem.startswith(name) and not results.stem[len(name) :][:1].isalnum()]
    fitting = starts or [name for name in names if name == results.absolute().parent.name]
    return {max(fitting, key=len): results} if fitting else {}


def _only_file(results: Path, split: Split) -> dict[str, Path]:
    """One file and one sequence belong together, whatever their names."""
    files = [file for file in results.glob("*") if file.suffix in ROW_SUFFIXES] if results.is_dir() else [results]
    names = [sequence.name for sequence in split.sequences]
    if len(files) == len(names) == 1:
        note(f"{files[0]} is taken to be the results for {names[0]}.")
        return {names[0]: files[0]}
    cause = "has no file named after a sequence" if results.is_dir() else "is not named after a sequence"
    raise InputError(f"{cause} of the labels ({first_few(names, 3)})", f"Use a name such as {names[0]}.txt.", results)


def _class_indices(used: set[int], names: dict[int, str], known: ClassMap, results: Path) -> dict[int, int] | None:
    """For each class id of the results, its index in the labels, or -1. None where classes are not to be told apart."""
    if not used or (len(known) == 1 and len(used) == 1 and len(names) <= 1):
        return None
    if used == {-1} and len(names) != 1:
        if len(known) > 1:
            note("The results have no classes, so the labels' classes are scored as one.")
        return None
    own = {key: names.get(min(names) if key < 0 else key, key) if names else key for key in used}
    keys: Sequence[int | str] = known.names if names else known.ids
    indices = {key: keys.index(value) if value in keys else -1 for key, value in own.items()}
    if unknown := sorted({str(own[key]) for key in used if indices[key] < 0}):
        if max(indices.values()) < 0:
            cause = f"none of its classes ({first_few(unknown)}) is among the data's ({first_few(keys)})"
            remedy = "Use the labels' own class names or ids, track one class, or pass --class-agnostic."
            raise InputError(cause, remedy, results)
        warn(f"Tracks of classes that the data lacks are left out: {first_few(unknown)}.")
    return indices


def _tracks_of(rows: MotRows, truth: Truth, indices: dict[int, int] | None, file: Path) -> Tracks:
    """The rows count their frames as the ground truth does."""
    sequence = truth.sequence
    offset = int(sequence.rows is not None and sequence.rows.counted_from_zero)
    frames = rows.frames - rows.counted_from_zero + offset
    may_count_files = not rows.counted_from_zero and rows.frames.max(initial=0) <= len(truth.frames)
    if may_count_files and not np.isin(frames, truth.frames).all():
        # The labels of an excerpt keep the numbers of the whole video, where a tracker counts the files from 1.
        frames = truth.frames[rows.frames - 1]

    def refuse(row: int | np.intp, cause: str, remedy: str) -> InputError:
        return InputError(cause, remedy, file, f"line {rows.lines[row]}")

    if (untracked := rows.track_ids < 0).any():
        remedy = "To link detections, use `foveal track --detections`."
        raise refuse(untracked.argmax(), "the row has no track id", remedy)
    if (outside := (frames < 1) | ((frames > sequence.length) & (not sequence.may_be_longer))).any():
        own = f"{1 - offset} to {sequence.length - offset:,}"
        cause = f"frame {frames[outside][0] - offset:,} is not among those of {sequence.name}, {own}"
        raise refuse(outside.argmax(), cause, "Count the frames as the labels do, and check that they belong together.")
    tracks = Tracks(frames, rows.track_ids, rows.boxes, rows.classes)
    if (row := tracks.first_repeat()) is not None:
        cause = f"track {rows.track_ids[row]} is in frame {frames[row] - offset} twice"
        raise refuse(row, cause, "Give each object its own id.")
    if indices is None:
        return tracks
    classes = np.array([indices[key] for key in rows.classes.tolist()], np.int64)
    return tracks._replace(classes=classes).only(classes >= 0)
