"""Random changes of geometry, as (3, 3) matrices and windows. No pixel is touched here."""

import math

import numpy as np

from foveal.core.settings import Amount, Count, Positive, Settings, Share
from foveal.geometry.arrays import Floats, Window
from foveal.geometry.boxes import box_ious, centred_in
from foveal.geometry.warps import shift

_QUARTER_TURN = np.array([[0, -1, 0], [1, 0, 0], [0, 0, 1]])


class Affine(Settings, frozen=True):
    scale: tuple[Positive, Positive] = (1.0, 1.0)
    translate: Share = 0.0
    """How far the centre may move, as a share of the input's side."""
    rotation: Amount = 0.0
    """Degrees either way, like `shear`."""
    shear: Amount = 0.0
    perspective: Amount = 0.0
    quarter_turns: bool = False
    """Also turn by any multiple of 90 degrees, which leaves upright boxes as tight as they were."""

    def __post_init__(self) -> None:
        if self.scale[0] > self.scale[1]:
            raise ValueError("scale must run from low to high")
        if self.perspective > 0.001 or self.shear >= 45:
            raise ValueError("perspective above 0.001 or shear from 45 degrees folds the image over")

    def draw(self, random: np.random.Generator, size: tuple[int, int]) -> Floats:
        """Takes points measured from the content's centre to an output of this height and width."""
        tilt, turn, lean = np.eye(3), np.eye(3), np.eye(3)
        # Bounded so that the horizon stays outside a mosaic, which reaches a whole side from its centre.
        tilt[2, :2] = random.uniform(-1, 1, 2) * min(self.perspective, 0.8 / sum(size))
        angle, scale = math.radians(random.uniform(-self.rotation, self.rotation)), random.uniform(*self.scale)
        turn[:2, :2] = scale * np.array([[math.cos(angle), math.sin(angle)], [-math.sin(angle), math.cos(angle)]])
        lean[0, 1], lean[1, 0] = np.tan(np.radians(random.uniform(-self.shear, self.shear, 2)))
        y, x = random.uniform(0.5 - self.translate, 0.5 + self.translate, 2) * size
        if self.quarter_turns:
            turn = np.linalg.matrix_power(_QUARTER_TURN, int(random.integers(4))) @ turn
        return shift(x, y) @ lean @ turn @ tilt


class ZoomOut(Settings, frozen=True):
    """Puts the image anywhere on a canvas up to `most` times as wide."""

    probability: Share = 0.5
    most: Positive = 4.0

    def draw(self, random: np.random.Generator, window: Window) -> Window:
        if random.random() >= self.probability:
            return window
        sides = np.subtract(window[2:], window[:2])
        grown = sides * random.uniform(1, max(1, self.most))
        left, top = window[:2] - random.random(2) * (grown - sides)
        return left, top, left + grown[0], top + grown[1]


class Crop(Settings, frozen=True):
    """SSD's crop: pick a least IoU (or no crop), then look for a window that has it with a box centred inside."""

    probability: Share = 1.0
    min_ious: tuple[Share, ...] = (0.0, 0.1, 0.3, 0.7, 0.9)
    tries: Count = 50

    def draw(self, random: np.random.Generator, window: Window, boxes: Floats) -> Window | None:
        if random.random() >= self.probability or not len(boxes):
            return None
        whole = np.subtract(window[2:], window[:2])
        while (choice := random.integers(len(self.min_ious) + 1)) < len(self.min_ious):
            sides = whole * random.uniform(0.3, 1, (self.tries, 2))
            corners = window[:2] + random.random((self.tries, 2)) * (whole - sides)
            crops = np.concatenate([corners, corners + sides], axis=1)
            aspects = sides[:, 0] / sides[:, 1]
            close = box_ious(crops, boxes) >= self.min_ious[choice]
            for index in np.flatnonzero((aspects >= 0.5) & (aspects <= 2) & close.any(axis=1)):
                left, top, right, bottom = crops[index]
                if (close[index] & centred_in(boxes, (left, top, right, bottom))).any():
                    return left, top, right, bottom
        return None
