"""Lines and zones on a picture."""

from collections.abc import Sequence

import cv2
import numpy as np

from foveal.core.captions import Caption, paint_captions
from foveal.geometry.arrays import Floats, Pixels
from foveal.tracking.counting.places import Line, Place

_WHITE, _BLACK = (255, 255, 255), (0, 0, 0)


def draw_places(image: Pixels, places: Sequence[Place], texts: Sequence[str]) -> Pixels:
    """On a copy, in white edged with black, which show on any ground and are no track's colours."""
    pixels, (height, width) = image.copy(), image.shape[:2]
    side, captions = max(height, width), []
    strokes = [np.rint(stroke).astype(np.int32) for place in places for stroke in _strokes(place, side / 30)]
    thickness = max(1, round(side / 400))
    cv2.polylines(pixels, strokes, False, _BLACK, thickness + 2, cv2.LINE_AA)
    cv2.polylines(pixels, strokes, False, _WHITE, thickness, cv2.LINE_AA)
    for place, text in zip(places, texts, strict=True):
        x, y = min(place.points.tolist(), key=lambda point: point[::-1])
        captions.append(Caption((text,), (x, y, x, y), _WHITE, is_needed=True))
    paint_captions(pixels, captions, max(10, side // 45))
    return pixels


def _strokes(place: Place, arrow_length: float) -> list[Floats]:
    """A line has an arrow that points in."""
    if not isinstance(place, Line):
        return [np.concatenate([place.points, place.points[:1]])]
    middle, inwards = place.points.mean(axis=0), arrow_length * np.array(place.inwards)
    tip, across = middle + inwards, inwards[::-1] * (0.25, -0.25)
    barbs = np.stack([tip - 0.35 * inwards + across, tip, tip - 0.35 * inwards - across])
    return [place.points, np.stack([middle, tip]), barbs]
