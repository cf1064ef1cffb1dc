"""What every tracker offers."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from foveal.core.errors import InputError
from foveal.core.instances import Instances
from foveal.core.thresholds import Thresholds
from foveal.geometry.arrays import Floats, Pixels
from foveal.tracking.appearance import colour_histograms
from foveal.tracking.camera import Camera
from foveal.tracking.confidence import NormalisedConfidence


class Cues(NamedTuple):
    """What a frame's pixels add to its N detections. With no pixels, both are None."""

    colours: Floats | None = None
    """(N, D) `colour_histograms`."""
    camera: Floats | None = None
    """The (2, 3) transform of the background since the frame before, if it can be told."""


class Tracker(ABC):
    """Follows the objects of one video. It needs every frame, in order, the empty ones too."""

    def __init__(self, threshold: float | Thresholds) -> None:
        self._confidence, self._camera = NormalisedConfidence(threshold), Camera()

    @property
    @abstractmethod
    def least_score(self) -> float:
        """The score down to which it has a use for detections."""

    def update(self, objects: Instances, image: Pixels | None = None) -> Instances:
        """Those of the next frame's objects that are on a track, with `track_ids`, which count up from 1.

        `image` is the frame in RGB, which tells how the objects look and how the camera moves. The objects of a Foveal
        model bring theirs along, but for a video's in the list that `foveal.predict` returns.
        """
        if image is None and objects.frame is not None and objects.frame.source is not None:
            image = objects.frame.pixels()
        return self.follow(objects, Cues() if image is None else self.cues(objects, image))

    def cues(self, objects: Instances, image: Pixels) -> Cues:
        """The first half of `update`. It does not depend on the tracks, so trials of other settings can share it."""
        if not (isinstance(image, np.ndarray) and image.dtype == np.uint8 and image.shape[2:] == (3,) and image.size):
            raise InputError("a tracker's image must be an array of 8-bit RGB", "Give one of shape (height, width, 3).")
        foreground = objects.boxes[self._confidence.of(objects) >= 0.5]
        return Cues(colour_histograms(image, objects.boxes), self._camera.motion(image, foreground))

    @abstractmethod
    def follow(self, objects: Instances, cues: Cues) -> Instances:
        """The second half of `update`."""

    @abstractmethod
    def skip(self, frames: int) -> None:
        """Let the time of this many frames pass, in which nothing was looked for."""
