"""Constant-velocity Kalman filters for many boxes at once."""

import numpy as np

from foveal.geometry.arrays import Floats, Ints
from foveal.tracking.camera import moved_by

_USUAL_FRAME_RATE = 30
# Standard deviations, as shares of the root of a box's area, and for one frame at the usual frame rate.
_MEASUREMENT_NOISE, _PLACE_NOISE, _SPEED_NOISE, _FIRST_SPEED = 1 / 20, 1 / 20, 1 / 250, 1 / 16
# The columns of the state.
_EDGES, _SPEEDS, _VARIANCE, _COVARIANCE, _SPEED_VARIANCE, _AREA, _COLUMNS = slice(0, 4), slice(4, 8), *range(8, 13)
MEAN_OF_OPPOSITE_EDGES = np.tile(np.eye(2), (2, 2)) / 2


class Motion:
    """N boxes, as x1, y1, x2, y2.

    A box's edges have independent errors of one size, which goes with its area as last seen. So one 2 x 2 covariance
    serves a whole box, no matrix is ever inverted, and a step of time is one product for all boxes.
    """

    def __init__(self, frame_rate: float) -> None:
        frames = _USUAL_FRAME_RATE / frame_rate
        self._state = np.zeros((0, _COLUMNS))
        self._step = step = np.eye(_COLUMNS)
        step[_SPEEDS, _EDGES] = np.eye(4)
        step[[_COVARIANCE, _SPEED_VARIANCE, _AREA], _VARIANCE] = 2, 1, _PLACE_NOISE**2 * frames
        step[_SPEED_VARIANCE, _COVARIANCE], step[_AREA, _SPEED_VARIANCE] = 1, _SPEED_NOISE**2 * frames**3
        self._start = np.zeros(_COLUMNS)
        self._start[_VARIANCE:] = 4 * _MEASUREMENT_NOISE**2, 0, (_FIRST_SPEED * frames) ** 2, 1

    def add(self, boxes: Floats, areas: Floats) -> None:
        added = areas[:, None] * self._start
        added[:, _EDGES] = boxes
        self._state = np.concatenate([self._state, added])

    def restart(self, rows: Ints, boxes: Floats, areas: Floats) -> None:
        """Forget how these boxes have moved."""
        self._state[rows] = areas[:, None] * self._start
        self._state[rows, _EDGES] = boxes

    def keep(self, rows: Ints) -> None:
        self._state = self._state.take(rows, axis=0)

    def keep_size(self, rows: Ints) -> None:
        """Stop these boxes from growing or shrinking."""
        self._state[rows, _SPEEDS] = self._state[rows, _SPEEDS].dot(MEAN_OF_OPPOSITE_EDGES)

    def predict(self) -> Floats:
        """Move on by one frame. Returns the (N, 4) boxes that are expected."""
        self._state = self._state.dot(self._step)
        expected: Floats = self._state[:, _EDGES]
        return expected

    def skip(self, frames: int) -> None:
        self._state = self._state.dot(np.linalg.matrix_power(self._step, frames))

    def follow(self, camera: Floats) -> None:
        """Move every box as the camera's (2, 3) transform has moved the background."""
        self._state[:, _EDGES] = moved_by(camera, self._state[:, _EDGES])

    def shift(self, offset: Floats, momentum: float) -> None:
        """Add one (4,) offset to every box, and expect the share `momentum` of it again in each frame."""
        self._state[:, _EDGES] += offset
        self._state[:, _SPEEDS] += momentum * offset

    def correct(self, rows: Ints, boxes: Floats, areas: Floats) -> Floats:
        """Take in where K of the boxes were seen. Returns the (K, 4) best guesses of where they are."""
        state = self._state.take(rows, axis=0)
        spread = state[:, _VARIANCE:_SPEED_VARIANCE]
        gains = spread / (spread[:, 0] + _MEASUREMENT_NOISE**2 * areas)[:, None]
        state[:, :_VARIANCE] += (gains[:, :, None] * (boxes - state[:, _EDGES])[:, None]).reshape(-1, 8)
        state[:, _SPEED_VARIANCE] -= gains[:, 1] * spread[:, 1]
        spread -= gains * spread[:, :1]
        state[:, _AREA] = areas
        self._state[rows] = state
        return state[:, _EDGES]
