"""Objects as Label Studio's regions, in percentages of the image's size."""

import math
import secrets
from collections.abc import Callable, Iterator
from typing import Any

import cv2
import numpy as np

from foveal.core.instances import Instances
from foveal.geometry import MASKS, ROTATED_BOXES
from foveal.geometry.arrays import Size
from foveal.geometry.keypoints import DRAWN_FROM
from foveal.geometry.masks import Rle
from foveal.geometry.rotated import corners_of
from foveal.labels.formats.label_studio_brush import pack_brush
from foveal.labels.output.outlines import single_ring
from foveal.serving.label_studio.config import Config, Tool

Json = dict[str, Any]
_POINT_WIDTH = 0.5
_POLYGON_SLACK = 0.005
"""Of a mask's longer side."""


def results_of(objects: Instances, config: Config) -> list[Json]:
    assert objects.frame is not None
    size = height, width = objects.frame.height, objects.frame.width
    common = {"to_name": config.image_name, "original_width": width, "original_height": height, "image_rotation": 0}
    results = []
    for index, name in enumerate(objects.names.tolist()):
        one, parent = objects[index], {}
        if (tool := config.tools.get(name)) and (shape := _SHAPES[tool.shape](one, size)):
            results += _region(tool, name, shape, float(one.confidence[0]))
            parent = {"parentID": results[-1]["id"]}
        results += (point | parent for point in _keypoints(one, config.keypoint_tools, size))
    return [common | result for result in results]


def _region(tool: Tool, name: str, shape: Json, score: float) -> list[Json]:
    """One result, or two with one id where the labels are a tag of their own."""
    own, is_apart = {"id": secrets.token_hex(5), "score": round(score, 4)}, tool.name != tool.labels_name
    kind = "labels" if is_apart else f"{tool.shape}labels"
    labelled = own | {"from_name": tool.labels_name, "type": kind, "value": shape | {kind: [tool.labels[name]]}}
    return [own | {"from_name": tool.name, "type": tool.shape, "value": shape}, labelled] if is_apart else [labelled]


def _keypoints(one: Instances, tools: dict[str, Tool], size: Size) -> Iterator[Json]:
    """Those that Foveal would draw."""
    if one.keypoints is not None and one.class_map and (skeleton := one.class_map.skeleton):
        for point in skeleton.points_of(one.names.item()):
            name, (*place, confidence) = skeleton.names[point], one.keypoints[0, point].tolist()
            if name in tools and confidence >= DRAWN_FROM:
                x, y = _percent(place, size)
                yield from _region(tools[name], name, {"x": x, "y": y, "width": _POINT_WIDTH}, confidence)


def _percent(points: Any, size: Size) -> Any:
    """Of (..., 2) x and y."""
    return (100 * np.asarray(points, float) / size[::-1]).round(4).tolist()


def _rectangle(one: Instances, size: Size) -> Json:
    """It turns clockwise about its x and y, which are its top left corner before it is turned."""
    box = ROTATED_BOXES.or_boxes(one.column(ROTATED_BOXES), one.boxes)[0].astype(float)
    (x, y), (width, height) = _percent([corners_of(box)[0], box[2:4]], size)
    return {"x": x, "y": y, "width": width, "height": height, "rotation": round(math.degrees(box[4]), 4) % 360}


def _polygon(one: Instances, size: Size) -> Json | None:
    """With few enough points to be corrected by hand, and not one at each pixel's corner."""
    if not (mask := _mask(one, size)):
        return None
    ring = single_ring(mask).astype(np.float32)
    simple = cv2.approxPolyDP(ring, max(1.0, _POLYGON_SLACK * float(np.ptp(ring, axis=0).max())), closed=True)[:, 0]
    return {"points": _percent(simple if len(simple) > 3 else ring, size), "closed": True}


def _brush(one: Instances, size: Size) -> Json | None:
    return {"format": "rle", "rle": pack_brush(mask)} if (mask := _mask(one, size)) else None


def _mask(one: Instances, size: Size) -> Rle | None:
    mask: Rle | None = MASKS.compact(one.column(MASKS), size)[0]
    return mask if mask and mask.area() else None


_SHAPES: dict[str, Callable[[Instances, Size], Json | None]] = {
    "rectangle": _rectangle,
    "polygon": _polygon,
    "brush": _brush,
}
