"""How the camera moves, from the optical flow of the background (BoT-SORT, Aharon et al., 2022)."""

import cv2
import numpy as np

from foveal.geometry.arrays import Floats, Pixels

_LONG_SIDE = 320
"""Of the grey copy of a frame in which corners are followed."""
_CORNERS, _FEWEST_INLIERS, _LEAST_INLIER_SHARE = 120, 12, 0.3
_MOST_ERROR = 1.0
"""Of an inlier, in the grey copy's pixels."""


class Camera:
    """Compares each frame of one video with the one before."""

    def __init__(self) -> None:
        self._grey: Pixels | None = None
        self._corners = np.zeros((0, 2), np.float32)

    def motion(self, image: Pixels, boxes: Floats) -> Floats | None:
        """The (2, 3) similarity transform from the last frame to this one, whose (N, 4) boxes are not background.

        None where it cannot be told: in the first frame, after a cut, or before a blank wall.
        """
        scale = min(1, _LONG_SIDE / max(image.shape[:2]))
        size = max(1, round(image.shape[1] * scale)), max(1, round(image.shape[0] * scale))
        grey = cv2.resize(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), size, interpolation=cv2.INTER_AREA).astype(np.uint8)
        transform = self._transform_to(grey)
        self._grey, self._corners = grey, _background_corners(grey, boxes * scale)
        return None if transform is None else transform / (1, 1, scale)

    def _transform_to(self, grey: Pixels) -> Floats | None:
        if self._grey is None or self._grey.shape != grey.shape or len(self._corners) < _FEWEST_INLIERS:
            return None
        before = self._corners
        after, status, _ = cv2.calcOpticalFlowPyrLK(self._grey, grey, before, before.copy(), winSize=(15, 15))
        if (found := status[:, 0] > 0).sum() < _FEWEST_INLIERS:
            return None
        transform, inliers = cv2.estimateAffinePartial2D(before[found], after[found], ransacReprojThreshold=_MOST_ERROR)
        is_trusted = transform is not None and inliers.sum() >= max(_FEWEST_INLIERS, _LEAST_INLIER_SHARE * len(before))
        return np.asarray(transform) if is_trusted else None


def _background_corners(grey: Pixels, boxes: Floats) -> Floats:
    """(K, 2) x and y."""
    background = np.ones_like(grey)
    for left, top, right, bottom in np.nan_to_num(boxes).clip(0, max(grey.shape)).round().astype(int).tolist():
        background[top:bottom, left:right] = 0
    corners = cv2.goodFeaturesToTrack(grey, _CORNERS, qualityLevel=0.01, minDistance=10, mask=background)
    return np.zeros((0, 2), np.float32) if corners is None else corners.astype(np.float32)[:, 0]


def moved_by(camera: Floats, boxes: Floats) -> Floats:
    """Where (..., 4) boxes lie after the camera's (2, 3) motion. They stay upright, and keep their shape."""
    centres = (boxes[..., :2] + boxes[..., 2:]) / 2 @ camera[:, :2].T + camera[:, 2]
    halves = (boxes[..., 2:] - boxes[..., :2]) * (np.hypot(*camera[0, :2]) / 2)
    return np.concatenate([centres - halves, centres + halves], axis=-1)
