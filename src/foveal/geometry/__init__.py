"""The shapes that an object can have, each behind one protocol."""

from foveal.geometry.boxes import BOXES
from foveal.geometry.masks import MASKS
from foveal.geometry.protocol import Geometry

GEOMETRIES: tuple[Geometry, ...] = (BOXES, MASKS)
"""Every object has a box, which bounds its other geometries."""
