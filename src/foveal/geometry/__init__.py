"""The shapes that an object can have, each behind one protocol."""

from foveal.geometry.boxes import BOXES
from foveal.geometry.keypoints import KEYPOINTS
from foveal.geometry.mask_geometry import MASKS
from foveal.geometry.protocol import Geometry
from foveal.geometry.rotated import ROTATED_BOXES

__all__ = ["BOXES", "GEOMETRIES", "KEYPOINTS", "MASKS", "ROTATED_BOXES", "Geometry"]

GEOMETRIES: tuple[Geometry, ...] = (BOXES, MASKS, ROTATED_BOXES, KEYPOINTS)
"""Boxes come first: every object has one, which bounds its other geometries."""
