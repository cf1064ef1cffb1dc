"""Pictures of tracked objects with the paths that they came by."""

from collections import deque

import cv2
import numpy as np

from foveal.core.drawing import colour_of, draw_instances
from foveal.core.instances import Instances
from foveal.geometry.arrays import Ints, Pixels

_SUBPIXEL_BITS = 4
_SECONDS = 1.5
_MOST_FRAMES = 400


class Trails:
    """Remembers the centres of the objects over the last second or so."""

    def __init__(self) -> None:
        self._recent: deque[tuple[float, dict[int, Ints]]] = deque(maxlen=_MOST_FRAMES)

    def draw(self, image: Pixels, objects: Instances, seconds: float) -> Pixels:
        """The next frame, on a copy of its image."""
        centres = (objects.boxes[:, :2] + objects.boxes[:, 2:]).clip(-1e6, 1e6) / 2
        points = (centres * (1 << _SUBPIXEL_BITS)).astype(np.int32)
        self._recent.append((seconds, dict(zip(objects.tracks.tolist(), points, strict=True))))
        while self._recent[0][0] < seconds - _SECONDS:
            self._recent.popleft()
        canvas, width = image.copy(), max(1, round(max(image.shape[:2]) / 400))
        for track in objects.tracks.tolist():
            path = np.array([frame[track] for _, frame in self._recent if track in frame])
            cv2.polylines(canvas, [path], False, colour_of(track), width, cv2.LINE_AA, _SUBPIXEL_BITS)
        return draw_instances(canvas, objects)
