"""The annotations of a COCO file."""

import math
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from statistics import median
from typing import Any

import msgspec

from foveal.core.errors import InputError, first_line
from foveal.core.messages import counted
from foveal.geometry.masks import CocoRle, Rle, checked_rle
from foveal.geometry.skeleton import Skeleton
from foveal.labels.findings import Code
from foveal.labels.intake.attributes import Attributes
from foveal.labels.intake.documents import REPAIR
from foveal.labels.intake.draft import Draft
from foveal.labels.intake.numbers import nulls_as_nan
from foveal.labels.intake.points import Points
from foveal.labels.intake.shapes import turned
from foveal.labels.intake.skeletons import declare_points
from foveal.media.images import MAX_PIXELS

_SAMPLED_FOR_FIELDS = 2000
# COCO's annotators drew a crowd only after ten or so of its members.
_PEERS_OF_A_CROWD = 5


class _Annotation(msgspec.Struct, gc=False):
    image_id: int | str
    category_id: int
    bbox: list[float] | None = None
    segmentation: list[list[float]] | CocoRle | None = None
    area: float | None = None
    iscrowd: bool | float | None = None
    score: float | None = None
    keypoints: Any = None
    corners: Any = None
    track_id: Any = None
    instance_id: Any = None
    attributes: Any = None


_decode_annotation = msgspec.json.Decoder(_Annotation, strict=False).decode
_decode_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_BLANKS = (b"0", b"false", b"null", b'""', b"[]", b"{}")
_KNOWN_FIELDS = {*_Annotation.__struct_fields__, "id", "num_keypoints"}


def read_objects(
    draft: Draft,
    file: str,
    annotations: list[msgspec.Raw],
    images: dict[int | str, int],
    names: dict[int, str],
    points: dict[int, Skeleton | None],
    by_datumaro: bool,
) -> None:
    """`images` are the draft's, and `names` and `points` the categories', by their ids in the file."""
    labels: dict[int, int] = {}
    attributes, first = Attributes(), len(draft.records())
    from_cvat, ambiguous = [], []
    for row, raw in enumerate(annotations, 1):
        try:
            annotation = _decode_annotation(raw)
        except (msgspec.DecodeError, UnicodeError) as error:
            annotation = _decode_loosely(raw, file, row, error)
        if (image := images.get(annotation.image_id)) is None:
            draft.report(Code.OBJECT_ORPHANED, file, f"annotation {row}: no image has the id {annotation.image_id!r}")
            continue
        if (label := labels.get(annotation.category_id)) is None:
            if annotation.category_id not in names:
                cause = f"category {annotation.category_id} is not among the file's categories"
                raise InputError(cause, "Add it to them, or correct the id.", file, f"annotation {row}")
            label = labels[annotation.category_id] = draft.label(names[annotation.category_id], file)
            if skeleton := points.get(annotation.category_id):
                declare_points(draft, file, label, skeleton)
        fields = annotation.attributes if isinstance(annotation.attributes, dict) else {}
        if annotation.iscrowd and annotation.segmentation and not fields.get("is_crowd"):
            if "occluded" in fields:
                from_cvat.append(len(draft.records()))
            elif isinstance(annotation.segmentation, dict):
                ambiguous.append(len(draft.records()))
        if annotation.track_id is not None or annotation.instance_id is not None:
            fields = {"track_id": annotation.track_id, "instance_id": annotation.instance_id} | fields
        keypoints = None
        if annotation.keypoints:
            keypoints = _read_keypoints(annotation.keypoints, points.get(annotation.category_id))
            attributes.with_keypoints += keypoints is None
        _add_object(draft, image, label, row, annotation, keypoints, *(attributes.take(fields) if fields else (0, -1)))
    if ordinary := from_cvat + ([] if _are_crowds(draft, first, ambiguous, by_datumaro) else ambiguous):
        draft.records()["crowd"][ordinary] = False
        draft.report(Code.ISCROWD_IGNORED, file, counted(len(ordinary), "mask"), len(ordinary))
    # The decoder passes over fields that it does not know, which keeps it fast.
    for raw in annotations[:: len(annotations) // _SAMPLED_FOR_FIELDS + 1]:
        given = (key for key, value in _decode_fields(raw).items() if bytes(value) not in _BLANKS)
        attributes.leave_out(key for key in given if key not in _KNOWN_FIELDS)
    draft.findings += attributes.findings(file)


def _are_crowds(draft: Draft, first: int, marked: list[int], by_datumaro: bool) -> bool:
    """Whether the run-length masks marked `iscrowd`, among the draft's objects from `first` on, are what it says.

    Some exporters take it to mean "run-length mask". Datumaro does, but also passes COCO's own crowds through.
    """
    records = draft.records()
    if not (marked and by_datumaro):
        return len(marked) < len(records) - first
    peers = Counter(records[first:][~records["crowd"][first:]][["image", "label"]].tolist())
    return median(peers[key] for key in records[marked][["image", "label"]].tolist()) >= _PEERS_OF_A_CROWD


def _add_object(
    draft: Draft,
    image: int,
    label: int,
    row: int,
    annotation: _Annotation,
    keypoints: Points | None,
    degrees: float,
    track_id: int,
) -> None:
    mask = annotation.segmentation or []
    rings, rle = ([], _read_runs(draft, image, row, mask)) if isinstance(mask, dict) else (mask, None)
    box: Sequence[float] | None = None
    if annotation.bbox and any(annotation.bbox):
        if len(annotation.bbox) != 4:
            file = draft.images[image].label_file
            raise InputError("a bbox is not x, y, width, height", REPAIR, file, f"annotation {row}")
        x, y, width, height = annotation.bbox
        box = x, y, x + width, y + height
        if degrees and not (rle or any(rings)):
            box = turned(box, degrees)
    if annotation.corners and len(corners := _numbers(annotation.corners)) == 8:
        box = corners
    score = math.nan if annotation.score is None else annotation.score
    crowd, area = bool(annotation.iscrowd), annotation.area or math.nan
    draft.add_object(image, label, row, box, rings, rle, crowd, area, score, track_id, keypoints=keypoints)


def _read_keypoints(given: Any, declared: Skeleton | None) -> Points | None:
    values, names = _numbers(given), declared.names if declared else ()
    in_pairs = len(values) == 2 * len(names) and bool(len(values) % 3 or {*values[2::3]} - {0, 1, 2})
    return Points.listed(names, values, 2 if in_pairs else 3) if values else None


def _numbers(given: Any) -> list[float]:
    """From a list of numbers or of points. Empty where it is neither."""
    with suppress(msgspec.ValidationError):
        return msgspec.convert(given, list[float], strict=False)
    with suppress(msgspec.ValidationError, TypeError):
        flat = [value for part in given for value in (part if isinstance(part, list) else [part])]
        return msgspec.convert(nulls_as_nan(flat), list[float], strict=False)
    return []


def _decode_loosely(raw: msgspec.Raw, file: str, row: int, error: Exception) -> _Annotation:
    """Some tools write one ring without the list around it, points as lists, no mask as `{}` or `""`, or nulls."""
    try:
        fields = msgspec.json.decode(raw, type=dict[str, Any])
        mask = fields.get("segmentation") or []
        if isinstance(mask, list):
            rings = mask if all(isinstance(ring, list) for ring in mask) else [mask]
            mask = [[v for part in ring for v in (part if isinstance(part, list) else [part])] for ring in rings]
        shapes = {"segmentation": mask, "bbox": fields.get("bbox") or []}
        return msgspec.convert(fields | nulls_as_nan(shapes), _Annotation, strict=False)
    except (msgspec.DecodeError, UnicodeError):
        raise InputError(first_line(error).replace("`$.", "`"), REPAIR, file, f"annotation {row}") from error


def _read_runs(draft: Draft, image: int, row: int, runs: CocoRle) -> Rle | None:
    entry, size = draft.images[image], runs["size"]
    sizes = [entry.header.size(True), entry.header.size(False)] if entry.header else [entry.declared or size]
    if size not in sizes or not (min(size) > 0 and math.prod(size) <= MAX_PIXELS):
        raise draft.wrong_mask_size(image, size, sizes[0] if draft.size_so_far(image) else (0, 0))
    if (rle := checked_rle(runs["counts"], *size)) is None:
        draft.report_object(Code.MASK_INVALID, image, row, "its run lengths do not add up to the image")
    return rle
