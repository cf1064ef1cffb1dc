"""What every tracker offers."""

from typing import Protocol

from foveal.core.instances import Instances


class Tracker(Protocol):
    """Follows the objects of one video. It needs every frame, in order, the empty ones too."""

    @property
    def least_score(self) -> float:
        """The score down to which it has a use for detections."""

    def update(self, objects: Instances) -> Instances:
        """Those of the next frame's objects that are on a track, with `track_ids`, which count up from 1."""

    def skip(self, frames: int) -> None:
        """Let the time of this many frames pass, in which nothing was looked for."""
