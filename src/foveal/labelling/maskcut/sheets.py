"""Small pictures of what was found."""

import numpy as np

from foveal.core.classes import ClassMap
from foveal.core.instances import Instances
from foveal.core.preprocessing import paint, resize
from foveal.geometry import MASKS
from foveal.geometry.arrays import Pixels
from foveal.geometry.warps import Warp

_IMAGE_SIDE, _OBJECT_SIDE = 320, 128
_MARGIN = 0.15


def thumbnail(image: Pixels, objects: Instances) -> Pixels:
    """Each object in a colour of its own."""
    height, width = image.shape[:2]
    size = max(1, _IMAGE_SIDE * height // max(height, width)), max(1, _IMAGE_SIDE * width // max(height, width))
    apart = objects.replace(classes=np.arange(len(objects)), class_map=ClassMap.numbered([""] * len(objects)))
    return apart.warp(Warp.crop((0, 0, width, height), (height, width), size)).draw(resize(image, *size))


def close_up(image: Pixels, one: Instances) -> Pixels:
    """A square around one object, in which all else is faded."""
    (height, width), box = image.shape[:2], one.boxes[0].astype(float)
    side = (1 + 2 * _MARGIN) * (box[2:] - box[:2]).max()
    left, top = (box[:2] + box[2:] - side) / 2
    warp = Warp.crop((left, top, left + side, top + side), (height, width), (_OBJECT_SIDE, _OBJECT_SIDE))
    picture = np.full((_OBJECT_SIDE, _OBJECT_SIDE, 3), 255, np.uint8)
    paint(image, warp, picture)
    faded = picture // 3 + np.uint8(170)
    for patch in filter(None, one.warp(warp).column(MASKS)):
        faded[patch.region][patch.bitmap] = picture[patch.region][patch.bitmap]
    return faded
