"""Smooth lines and dots at positions between pixels."""

import numpy as np

from foveal.geometry.arrays import Colour, Floats, Ints, Pixels

_BITS = 4
"""Of the fraction in OpenCV's fixed-point coordinates."""


def draw_line(pixels: Pixels, points: Floats, colour: Colour, width: float, closed: bool = False) -> None:
    import cv2

    cv2.polylines(pixels, [_fixed(points)], closed, colour, max(1, round(width)), cv2.LINE_AA, _BITS)


def draw_dot(pixels: Pixels, point: Floats, colour: Colour, radius: float) -> None:
    """With a dark rim, so that it shows on any ground."""
    import cv2

    for reach, fill in ((radius + 1, (0, 0, 0)), (radius, colour)):
        cv2.circle(pixels, _fixed(point).tolist(), round(reach * 2**_BITS), fill, cv2.FILLED, cv2.LINE_AA, _BITS)


def _fixed(points: Floats) -> Ints:
    return np.asarray(np.round((points - 0.5) * 2**_BITS), np.int32)
