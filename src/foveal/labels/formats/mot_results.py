"""A tracker's results: MOTChallenge's rows, and beside them the names of the classes, which the rows cannot hold."""

from pathlib import Path

import msgspec

from foveal.core.classes import ClassMap
from foveal.core.files import write_atomically
from foveal.core.instances import Instances
from foveal.core.versions import decode_versioned
from foveal.geometry.boxes import xyxy_to_xywh
from foveal.labels.intake.text import read_head, read_lines, read_text

ROW_SUFFIXES = (".txt", ".csv")
_CLASS_FILE, _FORMAT = "classes.json", 1


class _ClassFile(msgspec.Struct):
    format: int
    classes: dict[int, str] = {}


def is_mot_results(path: Path) -> bool:
    """A folder, or a file of rows rather than of JSON. A tracker that finds nothing leaves its file empty."""
    if not path.is_file():
        return path.is_dir()
    start = read_head(str(path), 256).lstrip()[:1]
    return start not in ("[", "{") and (path.suffix.lower() in ROW_SUFFIXES or start.isdecimal())


def result_rows(frame: int, objects: Instances, with_classes: bool) -> bytes:
    """TrackEval refuses a class above 1, so the eighth field is -1 unless the classes must be told apart."""
    assert objects.track_ids is not None
    assert objects.scores is not None
    assert objects.class_map is not None
    ids = objects.class_map.ids
    columns = (objects.track_ids, xyxy_to_xywh(objects.boxes), objects.scores, objects.classes)
    return "".join(
        f"{frame},{track},{x:.2f},{y:.2f},{w:.2f},{h:.2f},{score:.4f},{ids[index] if with_classes else -1},-1,-1\n"
        for track, (x, y, w, h), score, index in zip(*(column.tolist() for column in columns), strict=True)
    ).encode()


def write_class_names(folder: Path, classes: ClassMap) -> None:
    content = msgspec.json.encode(_ClassFile(_FORMAT, dict(zip(classes.ids, classes.names, strict=True))))
    write_atomically(folder / _CLASS_FILE, msgspec.json.format(content) + b"\n")


def read_class_names(folder: Path) -> dict[int, str]:
    """By id, from the `classes.json` that `track` writes or from MOT's `labels.txt`. Empty where there is neither."""
    if (path := folder / _CLASS_FILE).is_file():
        remedy = "Restore the list of classes that `foveal track` wrote, or move the file out of this folder."
        return decode_versioned(read_text(str(path), []), _ClassFile, _FORMAT, path, remedy).classes
    if (path := folder / "labels.txt").is_file():
        return {class_id: name for class_id, (_, name) in enumerate(read_lines(str(path), []), 1)}
    return {}


def file_of_sequence(folder: Path, name: str) -> Path | None:
    return next((file for suffix in ROW_SUFFIXES if (file := folder / f"{name}{suffix}").is_file()), None)
