"""CVAT for video: tracks of shapes over a task's frames."""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from xml.etree.ElementTree import Element

from foveal.core.errors import InputError
from foveal.core.messages import counted
from foveal.labels.findings import Code
from foveal.labels.formats.cvat_shapes import ENCLOSING, POINTED, Shape, is_outside
from foveal.labels.formats.cvat_skeletons import Drawn, Labels
from foveal.labels.intake.documents import REPAIR
from foveal.labels.intake.draft import Draft
from foveal.labels.intake.folder import name_of, parent_of, split_in_name
from foveal.labels.intake.frames import MAX_FRAMES, add_sequence, video_frames
from foveal.labels.intake.numbers import number, stated_size
from foveal.labels.sequences import VideoSequence
from foveal.media.video_sources import frame_numbers


def read_tracks(draft: Draft, file: str, root: Element, labels: Labels) -> None:
    tasks = root.findall("meta/project/tasks/task") or [*root.findall("meta/task"), *root.findall("meta/job")][:1]
    if not tasks:
        raise InputError("has tracks but no <task> that gives their frames", REPAIR, file)
    # A file with every frame's shape marks those that are not key frames.
    key_frames_only = root.find("track/*[@keyframe='0']") is None
    tracks, offset = root.findall("track"), 0
    if len(tasks) > 1 and {track.get("task_id") for track in tracks} - {task.findtext("id") for task in tasks}:
        raise InputError("a track belongs to none of the project's tasks", REPAIR, file)
    for task in tasks:
        own = [track for track in tracks if len(tasks) == 1 or track.get("task_id") == task.findtext("id")]
        labelled = {_whole(shape.get("frame"), "a frame", file) for track in own for shape in _shapes(track)}
        frames = _task_frames(task, file, max(labelled, default=0))
        numbers = _numbering(frames, labelled, offset, file)
        images = _add_frames(draft, file, root, task, frames, offset, {numbers.index(n) + 1 for n in labelled})
        drawn = defaultdict(list)
        for track in own:
            for position, one in _read_track(draft, file, track, numbers, key_frames_only):
                drawn[position].append(one)
        for position, shapes in drawn.items():
            labels.add_objects(images[position], shapes)
        offset += len(frames)


def _shapes(track: Element) -> list[Element]:
    return [shape for shape in track if shape.tag != "attribute"]


def _whole(text: str | None, what: str, file: str) -> int:
    return int(number(text, what, file, None))


def _task_frames(task: Element, file: str, last_labelled: int) -> range:
    """The numbers that the task's frames have in the video."""
    start = _whole(task.findtext("start_frame") or "0", "<start_frame>", file)
    stated_step = re.search(r"step\s*=\s*([0-9]{1,9})", task.findtext("frame_filter") or "")
    step = max(1, int(stated_step[1])) if stated_step else 1
    if size := _whole(task.findtext("size") or "0", "<size>", file):
        stop = start + (size - 1) * step
    else:
        stop = _whole(task.findtext("stop_frame") or str(last_labelled), "<stop_frame>", file)
    frames = range(start, stop + 1, step)
    if start < 0 or not 0 < len(frames) <= MAX_FRAMES:
        cause = f"the task runs from frame {start:,} to {stop:,}, but a sequence has 1 to {MAX_FRAMES:,} frames"
        raise InputError(cause, "Correct its <size>, or split the task.", file)
    return frames


def _numbering(frames: range, labelled: set[int], offset: int, file: str) -> range:
    """How the shapes number the frames: as the video does, or from the task's start. A project's tasks count on."""
    shifted = range(frames.start + offset, frames.stop + offset, frames.step)
    for numbers in (shifted, frames, range(offset, offset + len(frames))):
        if all(frame in numbers for frame in labelled):
            return numbers
    stray = min(frame for frame in labelled if frame not in shifted)
    cause = (
        f"a shape is on frame {stray}, but the task has frames {shifted[0]} to {shifted[-1]} in steps of {frames.step}"
    )
    raise InputError(cause, REPAIR, file)


def _add_frames(
    draft: Draft, file: str, root: Element, task: Element, frames: range, offset: int, labelled: set[int]
) -> list[int]:
    """`labelled` counts the task's frames from 1."""
    home, subset, search = parent_of(file), task.findtext("subset") or "", draft.search
    name = task.findtext("name") or name_of(home)
    inner = (f"/images/{subset}", "/images", "/frames", "")
    places = (mirror + part for part in inner for mirror in search.mirrors(home))
    files = next((search.folders[place] for place in places if place in search.folders), [])
    by_number, numbers = frame_numbers(files), range(frames.start + offset, frames.stop + offset, frames.step)
    paths = [by_number.get(frame) for frame in numbers]
    if len(files) == len(frames) and None in paths:
        paths = list(by_number.values() or files)
    size = stated_size(
        lambda side: task.findtext(f"original_size/{side}") or root.findtext(f"meta/original_size/{side}"), file
    )
    sources = [task.findtext("source") or root.findtext("meta/source") or "", name]
    if not files and (video := video_frames(draft, home, sources, size)):
        if len(video[1]) <= frames[-1]:
            count = counted(len(video[1]), "frame")
            cause = f"has {count}, but the task in {file} runs to frame {frames[-1]:,} (from 0)"
            raise InputError(cause, "Use the video that was labelled, or export the task with its images.", video[0])
        paths = [video[1][frame] for frame in frames]
    if paths[0]:
        draft.report(Code.FRAME_MAPPING, file, f"frame {frames[0]} is {name_of(paths[0])}, in steps of {frames.step}")
    split = split_in_name(subset) or draft.folder.split_of(file, by_name=True)
    listed = {at: (path, f"frame_{n:06d}.png") for at, (n, path) in enumerate(zip(numbers, paths, strict=True), 1)}
    return [*add_sequence(draft, file, VideoSequence(name, len(frames)), split, size, listed, labelled).values()]


def _read_track(
    draft: Draft, file: str, track: Element, numbers: range, open_ended: bool
) -> Iterator[tuple[int, Drawn]]:
    """Its shape in each frame that shows it, with that frame's position in the task."""
    track_id, group = _whole(track.get("id"), "a track's id", file), track.get("group_id", "0")
    label, place = track.get("label", ""), f"track {track_id}"
    kinds = {*ENCLOSING, *(["skeleton"] if group == "0" else POINTED)}
    if others := {shape.tag for shape in _shapes(track)} - kinds:
        draft.report(Code.SHAPE_SKIPPED, file, f"{place}: {', '.join(sorted(others))}")
    keys: dict[int, tuple[Shape, bool]] = {}
    for element in track:
        if element.tag in kinds:
            position = numbers.index(_whole(element.get("frame"), "a frame", file))
            keys[position] = Shape.parse(element, file, place), is_outside(element)
    if not keys:
        return
    # As in CVAT, a track that is never marked as outside lasts to the end.
    end = len(numbers) if open_ended else max(keys) + 1
    filled = 0
    for start, stop in pairwise([*sorted(keys), end]):
        shape, outside = keys[start]
        for position in () if outside else range(start, stop):
            moved = shape.towards(keys.get(stop, keys[start])[0], (position - start) / (stop - start))
            yield position, Drawn(label, track_id, group, [moved], track_id)
            filled += position > start
    if filled:
        draft.report(Code.FRAMES_INTERPOLATED, file, f"{place}: {counted(filled, 'frame')}")
