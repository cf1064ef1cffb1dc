"""Changes of colour. `draw` picks the parameters once and gives a function to apply to every frame."""

from collections.abc import Callable
from functools import partial, reduce

import cv2
import numpy as np
from numpy.typing import ArrayLike

from foveal.core.settings import Amount, Settings, Share
from foveal.geometry.arrays import Floats, Pixels

Recolour = Callable[[Pixels], Pixels]
_LEVELS = np.arange(256.0)


def _map_hsv(gains: ArrayLike = (1, 1, 1), shifts: ArrayLike = (0, 0, 0)) -> Recolour:
    """Multiplies and then moves hue, saturation and value. Hue runs from 0 to 180 and wraps."""
    matrix = np.column_stack([np.diag(gains), shifts]).astype(np.float64)
    hues = (_LEVELS * matrix[0, 0] + matrix[0, 3]).round()
    # A matrix is four times as quick as tables, and OpenCV itself wraps the hues that still fit in a byte.
    by_table = hues[0] < 0 or hues[180] > 255
    if by_table:
        matrix[0] = 1, 0, 0, 0

    def recolour(image: Pixels) -> Pixels:
        converted = cv2.cvtColor(image, cv2.COLOR_RGB2HSV)
        if by_table:
            cv2.insertChannel(cv2.LUT(cv2.extractChannel(converted, 0), (hues % 180).astype(np.uint8)), converted, 0)
        return np.asarray(cv2.cvtColor(cv2.transform(converted, matrix), cv2.COLOR_HSV2RGB, converted), np.uint8)

    return recolour


def _map_levels(levels: Floats) -> Recolour:
    table = levels.round().clip(0, 255).astype(np.uint8)
    return lambda image: np.asarray(cv2.LUT(image, table), np.uint8)


class HsvGain(Settings, frozen=True, tag="hsv-gain", tag_field="kind"):
    """Each channel is multiplied by 1 plus or minus up to this much."""

    hue: Share = 0.015
    saturation: Share = 0.7
    value: Share = 0.4

    def draw(self, random: np.random.Generator) -> Recolour:
        gains = 1 + random.uniform(-1, 1, 3) * (self.hue, self.saturation, self.value)
        return _map_hsv(gains=gains)


class HsvShift(Settings, frozen=True, tag="hsv-shift", tag_field="kind"):
    """Half of the time, each channel moves by up to this many 8-bit levels."""

    hue: Amount = 5
    saturation: Amount = 30
    value: Amount = 30

    def draw(self, random: np.random.Generator) -> Recolour:
        shifts = random.uniform(-1, 1, 3) * (self.hue, self.saturation, self.value) * random.integers(2, size=3)
        return _map_hsv(shifts=shifts)


class Photometric(Settings, frozen=True, tag="photometric", tag_field="kind"):
    """The distortions of Liu et al., "SSD" (2016), each applied with `probability`."""

    probability: Share = 0.5
    brightness_shift: Amount = 32
    brightness_gain: Share = 0.0
    contrast: Share = 0.5
    saturation: Share = 0.5
    hue_degrees: Amount = 18
    shuffle_channels: bool = False

    def draw(self, random: np.random.Generator) -> Recolour:
        light, contrast, saturation, hue = random.uniform(-1, 1, 4) * (random.random(4) < self.probability)
        steps = [_map_levels(_LEVELS * (1 + light * self.brightness_gain) + light * self.brightness_shift)]
        if saturation or hue:
            steps.append(_map_hsv((1, 1 + saturation * self.saturation, 1), (hue * self.hue_degrees / 2, 0, 0)))
        steps.insert(int(random.integers(1, 3)), _map_levels(_LEVELS * (1 + contrast * self.contrast)))
        if self.shuffle_channels and random.random() < self.probability:
            steps.append(partial(np.take, indices=random.permutation(3), axis=2))
        return lambda image: reduce(lambda pixels, step: step(pixels), steps, image)
