"""Tells a picture from the black padding around it."""

import cv2
import numpy as np
from scipy import ndimage

from foveal.core.preprocessing import resize
from foveal.geometry.arrays import Bools, Pixels

_CELLS_PER_PATCH = 4
_BRIGHTEST_PADDING = 12
_LEAST_PICTURED, _LEAST_FILLED = 0.5, 0.93


def pictured(image: Pixels, rows: int, columns: int) -> Bools:
    """(H, W) the patches that are not black padding, such as a letterbox or the corners of a rotated image.

    Black is padding only around one large, convex picture. Otherwise it is a ground that objects lie on.
    What lies along the picture's rim is taken for background.
    """
    cells = resize(image, _CELLS_PER_PATCH * rows, _CELLS_PER_PATCH * columns)
    lit = ndimage.binary_fill_holes(cells.max(axis=2) > _BRIGHTEST_PADDING)
    if lit.mean() >= _LEAST_PICTURED:
        hull = np.zeros(lit.shape, np.uint8)
        cv2.fillConvexPoly(hull, cv2.convexHull(np.argwhere(lit)[:, ::-1].astype(np.int32)), 1)
        if lit.sum() >= _LEAST_FILLED * hull.sum():
            return np.asarray(hull.reshape(rows, _CELLS_PER_PATCH, columns, -1).mean(axis=(1, 3)) > 0.75)
    return np.ones((rows, columns), bool)
