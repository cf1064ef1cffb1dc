"""A part of an image as a small JPEG, and objects as outlines that the page lays over it."""

import base64
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
import simplejpeg

from foveal.core.instances import Instances
from foveal.core.preprocessing import resize
from foveal.geometry.arrays import Bools, Floats, Pixels

_QUALITIES = (78, 55, 35, 20, 10)
_MOST_BYTES_PER_PIXEL = 0.16
_FREE_BYTES = 4000
_MOST_RINGS, _MOST_CORNERS = 6, 120


class Shape(NamedTuple):
    role: str
    """`label`, `prediction` or `crowd`."""
    path: str
    left: float
    top: float
    right: float
    text: str
    fault: str = ""
    """For an error, `class:kind` once for each class that it concerns."""


class Picture(NamedTuple):
    width: int
    height: int
    source: str
    shapes: list[Shape]


@dataclass(frozen=True)
class Window:
    """A rectangle in an image's pixels, shown at a size that fits a frame."""

    left: int
    top: int
    width: int
    height: int
    image_size: tuple[int, int]
    """Height and width."""
    frame: tuple[int, int]
    """Height and width."""

    @classmethod
    def around(cls, centre: Floats, width: float, image_size: tuple[int, int], frame: tuple[int, int]) -> "Window":
        """Of the frame's shape, but moved and cut to lie inside the image."""
        whole = np.array(image_size[::-1])
        sides = np.clip(np.round([width, width * frame[0] / frame[1]]), 1, whole).astype(int)
        left, top = np.clip(np.round(centre - sides / 2), 0, whole - sides).astype(int).tolist()
        return cls(left, top, int(sides[0]), int(sides[1]), image_size, frame)

    @property
    def scale(self) -> float:
        return min(self.frame[0] / self.height, self.frame[1] / self.width)

    @property
    def is_whole(self) -> bool:
        return (self.height, self.width) == self.image_size

    def touches(self, boxes: Floats) -> Bools:
        right, bottom = self.left + self.width, self.top + self.height
        inside = (boxes[:, 2:] >= (self.left, self.top)) & (boxes[:, :2] <= (right, bottom))
        return np.asarray(inside.all(axis=1))

    def picture(self, image: Pixels, shapes: list[Shape]) -> Picture:
        height, width = (max(1, round(side * self.scale)) for side in (self.height, self.width))
        pixels = image[self.top : self.top + self.height, self.left : self.left + self.width]
        pixels = resize(pixels, height, width) if self.scale < 1 else np.ascontiguousarray(pixels)
        for quality in _QUALITIES:
            jpeg = simplejpeg.encode_jpeg(pixels, quality, colorsubsampling="420")
            if len(jpeg) <= _FREE_BYTES + _MOST_BYTES_PER_PIXEL * width * height:
                break
        return Picture(width, height, "data:image/jpeg;base64," + base64.b64encode(jpeg).decode(), shapes)

    def shape(self, objects: Instances, row: int, role: str, text: str, fault: str = "") -> Shape:
        """Outlined by the last geometry that can, or else by its box, and with the marks of any other."""
        one = objects[row]
        left, top, right, bottom = self._placed(one.boxes.reshape(2, 2))
        outline, marks = f"M{left} {top}H{right}V{bottom}H{left}Z", ""
        for geometry in one.geometries:
            if geometry.present(column := one.column(geometry))[0]:
                rings = sorted(geometry.rings(column[0], self.image_size), key=len, reverse=True)
                if geometry.outlines:
                    outline = "".join(map(self._path, rings[:_MOST_RINGS])) or outline
                else:
                    marks += "".join(map(self._path, rings))
        return Shape(role, outline + marks, left, top, right, text, fault)

    def _placed(self, points: Floats) -> list[int]:
        return list(((points - (self.left, self.top)) * self.scale).round().astype(int).ravel().tolist())

    def _path(self, ring: Floats) -> str:
        if len(ring) > 4:
            simpler = cv2.approxPolyDP(ring.astype(np.float32), max(0.6, 1 / self.scale), closed=True)
            ring = simpler[:, 0].astype(float)
        return f"M{' '.join(map(str, self._placed(ring[:: 1 + len(ring) // _MOST_CORNERS])))}Z"
