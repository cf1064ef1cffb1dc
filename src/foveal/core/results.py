"""`Instances` in the forms that other programs take."""

from copy import copy
from typing import TYPE_CHECKING, Any

import numpy as np

from foveal.core.errors import InputError
from foveal.core.instances import Instances
from foveal.geometry.arrays import Ints, Size
from foveal.geometry.masks import Rle
from foveal.geometry.rotated import ROTATED_BOXES, corners_of

if TYPE_CHECKING:
    import supervision


def json_line(objects: Instances) -> dict[str, Any]:
    """A line of `foveal predict --json`. What the objects do not know of their image is None."""
    size, frame = _size(objects), objects.frame
    columns = {
        "class": objects.names.tolist(),
        "class_id": _class_ids(objects).tolist(),
        "score": objects.confidence.astype(float).round(7).tolist(),
        **{own.json_key: own.to_json(objects.column(own), size) for own in objects.geometries},
        "track_id": [None if track < 0 else track for track in objects.tracks.tolist()],
    }
    rows = (zip(columns, values, strict=True) for values in zip(*columns.values(), strict=True))
    return {
        "file": frame and frame.file,
        "frame": frame and frame.number,
        **(frame.moment() if frame else {}),
        "width": frame and frame.width,
        "height": frame and frame.height,
        "objects": [{key: value for key, value in row if value is not None} for row in rows],
        "limit_reached": objects.limit_reached,
    }


def supervision_detections(objects: Instances) -> "supervision.Detections":
    try:
        import supervision
    except ImportError as error:
        raise InputError("to_supervision needs the supervision package", "Run: pip install supervision") from error
    data: dict[str, Any] = {"class_name": objects.names}
    if objects.rotated_boxes is not None:
        upright = objects.boxes[:, [[0, 1], [2, 1], [2, 3], [0, 3]]]
        is_rotated = ROTATED_BOXES.present(objects.rotated_boxes)
        data["xyxyxyxy"] = np.where(is_rotated[:, None, None], corners_of(objects.rotated_boxes), upright)
    if objects.keypoints is not None:
        data["keypoints"] = objects.keypoints.copy()
    bitmaps = None
    if objects.masks is not None:
        size = _size(objects)
        bitmaps = np.zeros((len(objects), *size), bool)
        for bitmap, mask in zip(bitmaps, objects.masks, strict=True):
            if patch := mask and mask.to_patch(*size):
                bitmap[patch.region] = patch.bitmap
    scores, tracks = copy(objects.scores), copy(objects.track_ids)
    return supervision.Detections(objects.boxes.copy(), bitmaps, scores, _class_ids(objects), tracks, data)


def _class_ids(objects: Instances) -> Ints:
    """Those of the user's labels."""
    return objects.classes.copy() if objects.class_map is None else np.array(objects.class_map.ids)[objects.classes]


def _size(objects: Instances) -> Size:
    """The image's, which only masks need. Run lengths know it themselves."""
    if objects.frame:
        return objects.frame.height, objects.frame.width
    masks = [] if objects.masks is None else [mask for mask in objects.masks if mask]
    if masks and not isinstance(masks[0], Rle):
        raise ValueError("these masks do not know the size of their image")
    return (masks[0].height, masks[0].width) if masks else (0, 0)
