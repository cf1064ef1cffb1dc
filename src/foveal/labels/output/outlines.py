"""Masks in the forms that label files hold."""

import numpy as np

from foveal.geometry.arrays import Bools, Floats
from foveal.geometry.masks import Polygons, Rle


def single_ring(mask: Polygons | Rle) -> Floats:
    """(K, 2) one ring that fills the same pixels: parts and holes are joined by bridges of no width."""
    rings = list(mask.rings) if isinstance(mask, Polygons) else _trace(mask)
    if len(rings) < 2:
        return rings[0] if rings else np.zeros((0, 2))
    there = [part for ring in rings for part in (ring, ring[:1])]
    return np.concatenate([*there, *(ring[:1] for ring in rings[-2:0:-1])])


def cropped(mask: Rle) -> tuple[Bools, int, int]:
    """The part of the bitmap that holds the object, at least a pixel, with its left and top."""
    patch = mask.to_patch(mask.height, mask.width)
    return patch.bitmap if patch.bitmap.size else np.zeros((1, 1), bool), patch.left, patch.top


def _trace(mask: Rle) -> list[Floats]:
    import cv2

    patch, left, top = cropped(mask)
    # Contours run through pixels' centres. At twice the size, they round to the pixels' edges.
    doubled = patch.astype(np.uint8).repeat(2, axis=0).repeat(2, axis=1)
    contours, _ = cv2.findContours(doubled, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    rings = [(contour[:, 0] + 1) // 2 + [left, top] for contour in contours]
    return [ring[(ring != np.roll(ring, 1, axis=0)).any(axis=1)].astype(np.float32) for ring in rings]
