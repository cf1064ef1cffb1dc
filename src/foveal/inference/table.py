"""`predict --csv`: a row for each image, with its counts and mask areas by class."""

from collections.abc import Generator, Iterable
from contextlib import closing
from pathlib import Path

import numpy as np

from foveal.core.classes import ClassMap
from foveal.core.errors import InputError
from foveal.core.files import writing
from foveal.core.instances import Instances
from foveal.geometry import MASKS
from foveal.geometry.arrays import Bools
from foveal.inference.prediction import Result
from foveal.media.tables import csv_lines
from foveal.media.writers import GrowingText

_FIXED = ("file", "frame", "seconds", "time", "width", "height", "objects", "limit_reached")


class CountsTable:
    """`kept` says which classes have columns. Only a live source adds to a file that is there, if the columns agree."""

    def __init__(self, path: Path, classes: ClassMap, kept: Bools, has_masks: bool, live: bool) -> None:
        names, self._kept, self._has_masks = np.array(classes.names)[kept].tolist(), kept, has_masks
        measures = ("count", "area") if has_masks else ("count",)
        header = csv_lines([[*_FIXED, *(f"{measure}_{name}" for measure in measures for name in names)]])
        with writing(path):
            if path.exists() and not (live and _starts_with(path, header)):
                raise InputError("is there already, and Foveal never overwrites it", "Name a new file.", path)
        self._text = GrowingText(path, header, live=live)

    def filled_by(self, results: Iterable[Result]) -> Generator[Result, None, None]:
        """The same results, each of which first gets its row."""
        with closing(self._text):
            for result in results:
                self._text.write(csv_lines([self._row(result.objects)]))
                yield result

    def _row(self, objects: Instances) -> list[object]:
        frame = objects.frame
        assert frame is not None
        figures = [np.bincount(objects.classes, minlength=len(self._kept))]
        if self._has_masks:
            areas = MASKS.areas(objects.column(MASKS), (frame.height, frame.width))
            figures.append(np.bincount(objects.classes, areas, len(self._kept)).astype(int))
        by_class = np.stack(figures)[:, self._kept].ravel().tolist()
        moment = frame.moment()
        place = frame.file, frame.number, moment.get("seconds"), moment.get("time"), frame.width, frame.height
        return [*place, len(objects), int(objects.limit_reached), *by_class]


def _starts_with(path: Path, header: bytes) -> bool:
    with path.open("rb") as file:
        return file.read(len(header)) == header
