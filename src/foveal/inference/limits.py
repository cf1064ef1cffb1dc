"""How many objects are kept of an image when a model is scored, where the threshold lets next to all through."""

import numpy as np

from foveal.core.messages import counted, warn
from foveal.core.tiles import TileGrid
from foveal.geometry import BOXES
from foveal.geometry.arrays import Ints
from foveal.inference.runner import USUAL_LIMIT
from foveal.labels.dataset import Split
from foveal.loading.tiles import Tiles
from foveal.metrics.matching import COCO_DETECTIONS, max_detections


def scoring_limit(split: Split, tile: int | None) -> int:
    """For each image or tile: 300, unless the labels are denser than COCO's."""
    return USUAL_LIMIT // COCO_DETECTIONS * max_detections(object_counts(split, tile, COCO_DETECTIONS).tolist())


def object_counts(split: Split, tile: int | None, few: int) -> Ints:
    """(I,) the objects in each image or, where they are more than `few`, in its fullest tile."""
    counts = np.bincount(split.owners[~split.crowd], minlength=1)
    if tile:
        for index in np.flatnonzero(counts > few).tolist():
            height, width = split.sizes[index].tolist()
            boxes = split.objects(index, [BOXES]).without_crowds().boxes
            counts[index] = TileGrid(height, width, tile).fullest(boxes)[1]
    return counts


def warn_if_crowded(split: Split, max_objects: int | None, tile: int | None = None) -> None:
    """Say if images hold more objects than a model can report. With a `tile`, its limit is for each tile."""
    if max_objects is None:
        return
    counts = object_counts(split, tile, max_objects)
    if over := int((counts > max_objects).sum()):
        fullest = f"{split.path(int(counts.argmax())).name} has {counts.max():,}"
        most = f"{max_objects} objects{' in a tile' if tile or isinstance(split, Tiles) else ''}"
        views = counted(over, "tile" if isinstance(split, Tiles) else "image")
        warn(f"The model reports at most {most}, too few for {views} ({fullest}).")
