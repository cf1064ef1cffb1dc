"""Contact sheets of what a model has labelled."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from foveal.core.drawing import contact_sheet
from foveal.core.files import write_atomically
from foveal.core.instances import Instances
from foveal.core.preprocessing import resize
from foveal.geometry.arrays import Ints, Pixels
from foveal.geometry.warps import Warp
from foveal.media.images import encode_image

_IMAGE_SIDE = 320


def spread(count: int, most: int) -> Ints:
    """Evenly spaced indices."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(np.int64)


def drawn_small(image: Pixels, objects: Instances) -> Pixels:
    height, width = image.shape[:2]
    size = max(1, _IMAGE_SIDE * height // max(height, width)), max(1, _IMAGE_SIDE * width // max(height, width))
    return objects.warp(Warp.crop((0, 0, width, height), (height, width), size)).draw(resize(image, *size))


def write_sheet(path: Path, pictures: Sequence[Pixels], columns: int) -> None:
    if pictures:
        write_atomically(path, encode_image(contact_sheet(pictures, min(columns, len(pictures)))))
