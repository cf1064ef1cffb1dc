"""Copy-paste: which objects go onto a sample, and what is left of those beneath them."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from foveal.core.errors import InputError
from foveal.core.instances import Instances
from foveal.core.messages import note
from foveal.geometry import MASKS
from foveal.geometry.arrays import Bools, Floats, Ints, Pixels
from foveal.geometry.boxes import box_sides
from foveal.geometry.masks import Patch, mask_array
from foveal.labels.dataset import Split
from foveal.loading.augment.settings import CopyPaste


def require_objects_to_paste(split: Split, source: str) -> None:
    if MASKS not in split.geometries:
        cause = "its training labels are boxes, with no masks, and copy-paste cuts objects out by their masks"
        raise InputError(cause, "Leave augment.copy_paste out, or label polygons or masks.", source)
    if len(split) < 2:
        note("Copy-paste is left out: there is no other image to paste from.")


def pasteable(objects: Instances, min_box: float) -> Instances:
    """Those with a mask that is large enough to be trained on, and so to keep its label."""
    if (ignored := objects.ignored_classes) is not None:  # Its pixels may show what its image's labels leave out.
        objects = objects.replace(ignored_classes=ignored | ignored.any(axis=0))
    objects = objects[MASKS.present(objects.column(MASKS)) & ~objects.is_crowd]
    objects = _with_masks(objects, objects.column(MASKS))
    return objects[(box_sides(objects.boxes) >= min_box).all(axis=1)]


def paste(
    frames: Sequence[Pixels],
    objects: Sequence[Instances],
    source_frames: Sequence[Pixels],
    source_objects: Sequence[Instances],
    settings: CopyPaste,
    random: np.random.Generator,
) -> list[Instances]:
    """Paints on the frames, and gives their objects afterwards. The source is aligned with them; masks are patches.

    An object is pasted in all frames or in none.
    """
    offered = random.permutation(np.unique(np.concatenate(list(map(_identities, source_objects)))))
    if settings.random_count and len(offered):
        offered = offered[: random.integers(1, len(offered) + 1)]
    covers = [np.zeros(frame.shape[:2], bool) for frame in frames]
    beneath = [_extents(own.without_crowds()) for own in objects]
    accepted = []
    for identity in offered:
        trials = [
            _covered(cover, source[_identities(source) == identity])
            for cover, source in zip(covers, source_objects, strict=True)
        ]
        if not any(_hides(*frame, settings.max_hidden) for frame in zip(trials, beneath, strict=True)):
            covers = trials
            accepted.append(identity)
    if not accepted:
        return list(objects)
    for frame, source_frame, cover in zip(frames, source_frames, covers, strict=True):
        frame[cover] = source_frame[cover]
    return [
        Instances.concatenate([_cut_back(own, cover), source[np.isin(_identities(source), accepted)]])
        for own, source, cover in zip(objects, source_objects, covers, strict=True)
    ]


def _identities(objects: Instances) -> Ints:
    return np.arange(len(objects)) if objects.track_ids is None else objects.track_ids


def _covered(cover: Bools, objects: Instances) -> Bools:
    grown = cover.copy()
    for patch in _extents(objects):
        grown[patch.region] |= patch.bitmap
    return grown


def _extents(objects: Instances) -> list[Patch]:
    """Each object's mask, or its box where it has none."""
    return [mask or _filled(box) for mask, box in zip(objects.column(MASKS), objects.boxes, strict=True)]


def _filled(box: Floats) -> Patch:
    left, top, right, bottom = map(round, box.tolist())
    return Patch(left, top, np.ones((bottom - top, right - left), bool))


def _hides(cover: Bools, patches: Sequence[Patch], share: float) -> bool:
    hidden = ((np.count_nonzero(cover[patch.region] & patch.bitmap), patch) for patch in patches)
    return any(pixels and pixels >= share * np.count_nonzero(patch.bitmap) for pixels, patch in hidden)


def _cut_back(objects: Instances, cover: Bools) -> Instances:
    masks = objects.column(MASKS)
    return _with_masks(objects, (own and replace(own, bitmap=own.bitmap & ~cover[own.region]) for own in masks))


def _with_masks(objects: Instances, masks: Iterable[Patch | None]) -> Instances:
    """Each box made its mask's, without the objects whose mask is empty."""
    trimmed = mask_array(mask and mask.trimmed() for mask in masks)
    boxes = np.where(MASKS.present(trimmed)[:, None], MASKS.bounds(trimmed), objects.boxes)
    return objects.replace(boxes=boxes, masks=trimmed)[(box_sides(boxes) > 0).all(axis=1)]
