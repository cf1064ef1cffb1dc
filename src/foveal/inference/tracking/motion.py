"""Constant-velocity Kalman filters for many boxes at once."""

import numpy as np

from foveal.core.arrays import Bools, Floats, Ints

_USUAL_RATE = 30
_SMALLEST_HALF_SIDE = 1e-3
# Standard deviations, as shares of a box's size, and for one frame at the usual rate.
_MEASUREMENT, _PLACE, _SPEED, _FIRST_SPEED = 1 / 20, 1 / 20, 1 / 250, 1 / 16


class Motion:
    """N boxes, each as centre x, centre y, width and height.

    These four move independently and have the same noise, so that one 2 x 2 covariance serves a whole box and no
    matrix is ever inverted.
    """

    def __init__(self, frame_rate: float) -> None:
        step = _USUAL_RATE / frame_rate
        self._place_noise, self._speed_noise = _PLACE**2 * step, _SPEED**2 * step**3
        self._first_spread = np.array([4 * _MEASUREMENT**2, 0, (_FIRST_SPEED * step) ** 2])
        self._state = np.zeros((0, 11))
        """(N, 11) the four values, their speeds, and then a value's variance, the covariance and a speed's variance."""

    def boxes(self, rows: Ints | slice = slice(None)) -> Floats:
        """(N, 4) x1, y1, x2, y2."""
        values = self._state[rows, :4]
        halves = np.maximum(values[:, 2:] / 2, _SMALLEST_HALF_SIDE)
        return np.concatenate([values[:, :2] - halves, values[:, :2] + halves], axis=1)

    def add(self, boxes: Floats) -> None:
        values = _centres_and_sides(boxes)
        added = np.concatenate([values, np.zeros_like(values), _areas(values)[:, None] * self._first_spread], axis=1)
        self._state = np.concatenate([self._state, added])

    def keep(self, kept: Bools) -> None:
        self._state = self._state[kept]

    def predict(self, lost: Bools) -> None:
        """Move on by one frame. A lost box keeps its size."""
        state = self._state
        state[lost, 6:8] = 0
        areas, (variance, covariance, speed_variance) = _areas(state), state[:, 8:].T
        state[:, :4] += state[:, 4:8]
        variance += 2 * covariance + speed_variance + self._place_noise * areas
        covariance += speed_variance
        speed_variance += self._speed_noise * areas

    def shift(self, offset: Floats, momentum: float) -> None:
        """Move every box by one (2,) offset, of which the share `momentum` is expected again in each frame."""
        self._state[:, :2] += offset
        self._state[:, 4:6] += momentum * offset

    def correct(self, rows: Ints, boxes: Floats) -> None:
        """Take in where some of the boxes were seen."""
        state, seen = self._state[rows], _centres_and_sides(boxes)
        gains = state[:, 8:10] / (state[:, 8] + _MEASUREMENT**2 * _areas(seen))[:, None]
        errors = seen - state[:, :4]
        state[:, :4] += gains[:, :1] * errors
        state[:, 4:8] += gains[:, 1:] * errors
        state[:, 10] -= gains[:, 1] * state[:, 9]
        state[:, 8:10] *= 1 - gains[:, :1]
        self._state[rows] = state


def _centres_and_sides(boxes: Floats) -> Floats:
    return np.concatenate([(boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]], axis=1)


def _areas(values: Floats) -> Floats:
    return np.abs(values[:, 2] * values[:, 3])
