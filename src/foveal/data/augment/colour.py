"""Changes of colour. `draw` picks the parameters once and gives a function to apply to every frame."""

from collections.abc import Callable
from functools import partial, reduce

import cv2
import numpy as np

from foveal.core.arrays import Floats, Pixels
from foveal.core.settings import Amount, Settings, Share

Recolour = Callable[[Pixels], Pixels]
_LEVELS = np.arange(256.0)


def _map_hsv(hue: Floats, saturation: Floats, value: Floats) -> Recolour:
    """Each argument is (256,), what every level becomes. Hue runs from 0 to 180 and wraps."""
    table = np.dstack([hue.round() % 180, saturation.round().clip(0, 255), value.round().clip(0, 255)]).astype(np.uint8)

    def recolour(image: Pixels) -> Pixels:
        mapped = cv2.LUT(cv2.cvtColor(image, cv2.COLOR_RGB2HSV), table)
        return np.asarray(cv2.cvtColor(mapped, cv2.COLOR_HSV2RGB), np.uint8)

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
        return _map_hsv(*(_LEVELS * gain for gain in gains))


class HsvShift(Settings, frozen=True, tag="hsv-shift", tag_field="kind"):
    """Half of the time, each channel moves by up to this many 8-bit levels."""

    hue: Amount = 5
    saturation: Amount = 30
    value: Amount = 30

    def draw(self, random: np.random.Generator) -> Recolour:
        shifts = random.uniform(-1, 1, 3) * (self.hue, self.saturation, self.value) * random.integers(2, size=3)
        return _map_hsv(*(_LEVELS + shift for shift in shifts))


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
            hues, saturations = _LEVELS + hue * self.hue_degrees / 2, _LEVELS * (1 + saturation * self.saturation)
            steps.append(_map_hsv(hues, saturations, _LEVELS))
        steps.insert(int(random.integers(1, 3)), _map_levels(_LEVELS * (1 + contrast * self.contrast)))
        if self.shuffle_channels and random.random() < self.probability:
            steps.append(partial(np.take, indices=random.permutation(3), axis=2))
        return lambda image: reduce(lambda pixels, step: step(pixels), steps, image)
