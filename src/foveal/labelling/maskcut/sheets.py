"""Small pictures of what was found."""

import numpy as np

from foveal.core.classes import ClassMap
from foveal.core.instances import Instances
from foveal.core.preprocessing import resize
from foveal.geometry.arrays import Pixels
from foveal.loading.augment.spatial import shift, zoom
from foveal.loading.augment.warping import Placement

_IMAGE_SIDE, _OBJECT_SIDE = 320, 128
_MARGIN = 0.15


def thumbnail(image: Pixels, objects: Instances) -> Pixels:
    """Each object in a colour of its own."""
    height, width = image.shape[:2]
    size = max(1, _IMAGE_SIDE * height // max(height, width)), max(1, _IMAGE_SIDE * width // max(height, width))
    apart = objects.replace(classes=np.arange(len(objects)), class_map=ClassMap.numbered([""] * len(objects)))
    placement = Placement(0, zoom(size[1] / width, size[0] / height), (0, 0, width, height))
    return placement.move(apart, (height, width), size).draw(resize(image, *size))


def close_up(image: Pixels, one: Instances) -> Pixels:
    """A square around one object, in which all else is faded."""
    (height, width), box = image.shape[:2], one.boxes[0].astype(float)
    side = (1 + 2 * _MARGIN) * (box[2:] - box[:2]).max()
    left, top = (box[:2] + box[2:] - side) / 2
    window = max(0, left), max(0, top), min(width, left + side), min(height, top + side)
    placement = Placement(0, zoom(_OBJECT_SIDE / side, _OBJECT_SIDE / side) @ shift(-left, -top), window)
    picture = np.full((_OBJECT_SIDE, _OBJECT_SIDE, 3), 255, np.uint8)
    placement.paint(image, picture)
    faded = picture // 3 + np.uint8(170)
    masks = placement.move(one, (height, width), (_OBJECT_SIDE, _OBJECT_SIDE)).masks
    for patch in filter(None, () if masks is None else masks):
        faded[patch.region][patch.bitmap] = picture[patch.region][patch.bitmap]
    return faded
