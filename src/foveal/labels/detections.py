"""A file of detections, frame by frame, for tracking without a model."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import fields, replace
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np

from foveal.core.classes import ClassMap
from foveal.core.errors import InputError
from foveal.core.instances import Instances
from foveal.labels.findings import Finding
from foveal.labels.formats.mot_results import read_class_names
from foveal.labels.formats.mot_rows import read_mot_rows, read_plain_blocks
from foveal.labels.sequences import MotRows

_UNNAMED = "object"


class Survey(NamedTuple):
    """What a pass over the rows found."""

    first_frame: int
    last_frame: int
    """As the file counts, like `first_frame`. -1 if it has no rows."""
    lowest_score: float
    middle_score: float
    highest_score: float
    class_ids: frozenset[int]


class DetectionFile:
    """A plain file in the order of its frames is read twice, in constant memory. Any other is held whole."""

    def __init__(self, path: Path, findings: list[Finding]) -> None:
        self.path = path
        self._whole: MotRows | None = None
        with suppress(ValueError, OSError, InputError):
            plain_findings: list[Finding] = []
            self.survey = _survey(read_plain_blocks(str(path), plain_findings))
            findings += plain_findings
            return
        rows = read_mot_rows(str(path), findings)
        order = np.argsort(rows.frames, kind="stable")
        columns = {field.name: getattr(rows, field.name) for field in fields(rows)}
        self._whole = replace(rows, **{name: column[order] for name, column in columns.items() if np.ndim(column)})
        self.survey = _survey([self._whole] if len(order) else [])

    def class_names(self) -> dict[int, str]:
        listed, ids = read_class_names(self.path.parent), self.survey.class_ids
        if ids <= {-1}:
            return listed if len(listed) == 1 else {1: _UNNAMED}
        if -1 in ids:
            raise InputError("only some of its rows have a class", "Fill in the eighth field everywhere.", self.path)
        return {class_id: listed.get(class_id, str(class_id)) for class_id in ids}

    def frames(self, classes: ClassMap) -> Iterator[tuple[int, Instances]]:
        """The frames that have detections, numbered as in the file. `classes` holds at least those of `class_names`."""
        for frame, parts in groupby(self._runs(classes), key=lambda run: run[0]):
            yield frame, Instances.concatenate([objects for _, objects in parts])

    def _runs(self, classes: ClassMap) -> Iterator[tuple[int, Instances]]:
        indices = {class_id: index for index, class_id in enumerate(classes.ids)}
        indices[-1] = indices[min(self.class_names())]
        for rows in read_plain_blocks(str(self.path), []) if self._whole is None else [self._whole]:
            objects = Instances(
                rows.boxes,
                np.array([indices[key] for key in rows.classes.tolist()]),
                rows.confidences,
                class_map=classes,
            )
            frames, starts = np.unique(rows.frames - rows.counted_from_zero, return_index=True)
            bounds = [*starts.tolist(), len(objects)]
            for index, frame in enumerate(frames.tolist()):
                yield frame, objects[bounds[index] : bounds[index + 1]]


def _survey(blocks: Iterable[MotRows]) -> Survey:
    """Raises ValueError unless the frames are in order."""
    firsts, last, scores, class_ids = [], -1, [], set()
    for rows in blocks:
        frames = rows.frames - rows.counted_from_zero
        if (np.diff(frames, prepend=last) < 0).any():
            raise ValueError("the frames are not in order")
        firsts.append(int(frames[0]))
        last = int(frames[-1])
        scores.append(np.quantile(rows.confidences, [0, 0.5, 1]).tolist())
        class_ids |= set(rows.classes.tolist())
    lowest, middle, highest = zip(*scores or [(1.0, 1.0, 1.0)], strict=True)
    return Survey(
        min(firsts, default=1), last, min(lowest), float(np.median(middle)), max(highest), frozenset(class_ids)
    )
