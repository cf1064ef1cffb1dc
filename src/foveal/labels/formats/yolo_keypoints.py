"""What a YOLO set's YAML file says about its keypoints."""

import re
from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from foveal.core.classes import ClassMap
from foveal.core.errors import InputError
from foveal.geometry.skeleton import COCO_SIGMAS, Skeleton, pairs_by_name
from foveal.labels.findings import Code
from foveal.labels.formats.yolo_names import Config, Naming
from foveal.labels.intake.draft import Draft
from foveal.labels.intake.points import Points, numbered
from foveal.labels.intake.skeletons import declare_points, describe_points

_PERSON = Skeleton(tuple(COCO_SIGMAS), pairs=pairs_by_name(tuple(COCO_SIGMAS)))
_MOST_POINTS = 9999


class PoseLayout:
    def __init__(self, draft: Draft, naming: Naming) -> None:
        self._draft, self._file, self._config = draft, naming.file, naming.config or {}
        self.shape = _shape(self._config["kpt_shape"], naming.file) if self._config.get("kpt_shape") else None
        """How many points a row has, and how many numbers each."""
        self._indices = {name: str(index) for index, name in naming.names.items()}
        self._names: dict[int, tuple[str, ...]] = {}
        """By label, of all the points in its rows."""

    def overrule(self, count: int, step: int) -> None:
        """Where no row fits `kpt_shape`, but all fit another."""
        if self.shape:
            message = f"`kpt_shape` is {list(self.shape)}, but the rows are of {[count, step]}, and are read so"
            self._draft.report(Code.SKELETON_INVALID, self._file, message)
        self.shape = count, step

    def points(self, label: int, values: Sequence[float], step: int) -> Points | None:
        if not values:
            return None
        if label not in self._names and self.shape:
            self._names[label] = self._declare(label, self.shape[0])
        return Points.listed(self._names.get(label, ()), values, step)

    def _declare(self, label: int, count: int) -> tuple[str, ...]:
        config, names = self._config, self._config.get("kpt_names")
        if isinstance(names, dict):
            name = list(self._draft.labels)[label]
            names = names.get(self._indices.get(name, name)) or names.get(name)
        if names and not (isinstance(names, list) and len(names) == count):
            self._draft.report(Code.SKELETON_INVALID, self._file, f"`kpt_names` does not name {count} points; left out")
            names = None
        flips = config.get("flip_idx")
        if not names:
            names = _PERSON.names if flips == list(map(str, _PERSON.mirrored)) else numbered(count)
        whole = describe_points(
            self._draft, self._file, names, config.get("skeleton"), flips, config.get("kpt_oks_sigmas")
        )
        if whole is None:
            return ()
        if own := replace(whole, by_class=(("", tuple(at for at, name in enumerate(names) if name)),)).of_class(""):
            declare_points(self._draft, self._file, label, replace(own, pairs=own.pairs or pairs_by_name(own.names)))
        return whole.names


def written_layout(classes: ClassMap) -> Config:
    """Every row has all the set's points. Those that a class lacks have no name."""
    skeleton = classes.skeleton
    assert skeleton is not None
    names = {
        index: [point if at in skeleton.points_of(name) else "" for at, point in enumerate(skeleton.names)]
        for index, name in enumerate(classes.names)
    }
    optional = {
        "flip_idx": skeleton.mirrored if skeleton.pairs else [],
        "skeleton": [[start + 1, end + 1] for start, end in skeleton.links],
        "kpt_oks_sigmas": list(skeleton.sigmas),
    }
    return {"kpt_shape": [len(skeleton), 3], "kpt_names": names} | {key: v for key, v in optional.items() if v}


def _shape(given: Any, file: str | None) -> tuple[int, int]:
    match [int(part) for part in re.findall(r"\d{1,9}", str(given))]:
        case [count, 2 | 3 as step] if 0 < count <= _MOST_POINTS:
            return count, step
    remedy = "Give the number of points and 2 or 3, as in `kpt_shape: [17, 3]`."
    raise InputError(f"`kpt_shape` is {str(given)[:40]}", remedy, file)
