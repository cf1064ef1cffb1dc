"""What labelling tools attach to an object, beside its class and its shape."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping

from foveal.core.errors import first_few
from foveal.core.messages import counted
from foveal.labels.findings import Code, Finding

_UNSET: tuple[object, ...] = (None, False, "", "0", "false", "False", [], {})
_TRACK_KEYS = ("track_id", "instance_id")
_UNDERSTOOD = ("rotation", "keyframe", "is_crowd")


class Attributes:
    """Takes rotations and track ids, and counts the rest, so that nothing is left out unsaid."""

    def __init__(self) -> None:
        self.with_keypoints = 0
        self._unused: Counter[str] = Counter()

    def take(self, fields: Mapping[str, object]) -> tuple[float, int]:
        """The degrees by which the object's box is turned, and its track id or -1."""
        degrees, track_id = 0.0, -1
        for name, value in fields.items():
            if name in _TRACK_KEYS and re.fullmatch(r"-?\d{1,18}(\.0*)?", text := str(value).strip()):
                track_id = track_id if track_id >= 0 else max(int(text.partition(".")[0]), -1)
            elif name == "rotation" and re.fullmatch(r"-?\d{1,3}(\.\d*)?(e-\d+)?", text := str(value).strip()):
                degrees = float(text)
            elif name not in _UNDERSTOOD and value not in _UNSET:
                self._unused[name] += 1
        return degrees, track_id

    def leave_out(self, names: Iterable[str]) -> None:
        self._unused.update(names)

    def findings(self, file: str | None) -> list[Finding]:
        found = []
        if count := self.with_keypoints:
            found.append(Code.KEYPOINTS_UNUSED.at(file, f"the keypoints of {counted(count, 'object')}", count))
        if names := [repr(name) for name, _ in self._unused.most_common()]:
            found.append(Code.FIELDS_UNUSED.at(file, first_few(names, 8), len(names)))
        return found
