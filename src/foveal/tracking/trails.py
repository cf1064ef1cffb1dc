"""Pictures of tracked objects with the paths that they came by."""

from collections import deque

import cv2
import numpy as np

from foveal.core.drawing import colour_of, draw_instances
from foveal.core.instances import Instances
from foveal.geometry.arrays import Ints, Pixels

_SUBPIXEL_BITS = 4


class Trails:
    """Remembers the centres of the objects in the last few frames."""

    def __init__(self, frames: int) -> None:
        self._recent: deque[dict[int, Ints]] = deque(maxlen=frames)

    def draw(self, image: Pixels, objects: Instances) -> Pixels:
        """The next frame, on a copy of its image."""
        centres = (objects.boxes[:, :2] + objects.boxes[:, 2:]).clip(-1e6, 1e6) / 2
        points = (centres * (1 << _SUBPIXEL_BITS)).astype(np.int32)
        self._recent.append(dict(zip(objects.tracks.tolist(), points, strict=True)))
        canvas, width = image.copy(), max(1, round(max(image.shape[:2]) / 400))
        for track in self._recent[-1]:
            path = np.array([frame[track] for frame in self._recent if track in frame])
            cv2.polylines(canvas, [path], False, colour_of(track), width, cv2.LINE_AA, _SUBPIXEL_BITS)
        return draw_instances(canvas, objects)
