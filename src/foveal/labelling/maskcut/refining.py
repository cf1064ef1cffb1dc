"""Moves a coarse mask's edges to the image's own, with OpenCV's GrabCut (Rother et al., 2004)."""

import cv2
import numpy as np
from scipy import ndimage

from foveal.geometry.arrays import Bools, Floats, Pixels

CELLS_PER_PATCH = 6
_ITERATIONS = 2
_LEAST_KEPT = 0.25
"""A refinement that keeps less of the coarse mask has failed, as where an object has its background's colours."""
_LEAST_PART = 0.15


def enlarged(agreement: Floats) -> Bools:
    """The mask of an (H, W) map of shares, in cells."""
    return np.asarray(cv2.resize(agreement, None, fx=CELLS_PER_PATCH, fy=CELLS_PER_PATCH) > 0.5)


def refine(pixels: Pixels, coarse: Bools) -> Bools:
    """Both are in cells. Tokens see past their patch, so an edge may move out by half a patch, but in by two."""
    near = ndimage.maximum_filter(coarse, CELLS_PER_PATCH + 1)
    if not coarse.any() or near.all():
        return coarse
    states = np.where(coarse, cv2.GC_PR_FGD, np.where(near, cv2.GC_PR_BGD, cv2.GC_BGD)).astype(np.uint8)
    depth = ndimage.distance_transform_edt(coarse)
    states[depth > max(2 * CELLS_PER_PATCH, 0.7 * depth.max())] = cv2.GC_FGD
    (around,) = ndimage.find_objects(ndimage.maximum_filter(near, 4 * CELLS_PER_PATCH + 1).astype(np.uint8))
    cut, models = np.ascontiguousarray(states[around]), np.zeros((2, 1, 65))
    cv2.setRNGSeed(0)  # Its colour models start from k-means.
    view = np.ascontiguousarray(pixels[around])
    cv2.grabCut(view, cut, (0, 0, 0, 0), models[0], models[1], _ITERATIONS, cv2.GC_INIT_WITH_MASK)
    states[around] = cut
    fine = np.isin(states, (cv2.GC_FGD, cv2.GC_PR_FGD))
    return fine if fine.sum() > _LEAST_KEPT * coarse.sum() else coarse


def separate(mask: Bools) -> list[tuple[Bools, float]]:
    """The parts that are more than specks, each with its size beside the largest's: close objects share patches."""
    numbered, _ = ndimage.label(mask, np.ones((3, 3)))
    areas = np.bincount(numbered.ravel())[1:]
    sizes = (areas / areas.max(initial=1)).tolist()
    return [(numbered == number, size) for number, size in enumerate(sizes, 1) if size >= _LEAST_PART]
