"""The shapes that an object can have, each behind one protocol."""

from foveal.geometry.boxes import BOXES
from foveal.geometry.mask_geometry import MASKS
from foveal.geometry.protocol import Geometry

__all__ = ["BOXES", "GEOMETRIES", "MASKS", "Geometry"]

GEOMETRIES: tuple[Geometry, ...] = (BOXES, MASKS)
"""Boxes come first: every object has one, which bounds its other geometries."""
